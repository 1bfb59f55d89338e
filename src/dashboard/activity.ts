import type { RunningGateway } from "../gateway/start-gateway.js";
import type { DashboardState } from "./dashboard-state.js";
import { History, SAMPLE_INTERVAL_MS } from "./history.js";
import { Losses } from "./losses.js";
import { chatModelsOf, modelStates } from "./model-states.js";
import { type Reading, readingOf } from "./tally.js";

export const MAX_RECENT = 50;

export type ActivitySources = Pick<RunningGateway, "gateway" | "service" | "catalog" | "peers">;

/** Reads what the page shows beside /v1/mesh and /v1/usage. */
export interface Activity {
  state(): Promise<DashboardState>;
  /** Those that have had a request, in order. */
  workersOf(requestId: string): Promise<string[]>;
}

/** Where the charts' figures come from. */
export interface Meter {
  read(): Reading;
  /** Called before each sample. */
  refresh?(): Promise<void>;
}

/** History is kept from now until the gateway closes. */
export function watchActivity(
  running: ActivitySources,
  meter: Meter = { read: () => readingOf(running.gateway.monitor) },
): Activity {
  const { gateway, service, catalog, peers } = running;
  const { monitor } = gateway;
  const history = new History(() => meter.read());
  const timer = setInterval(async () => {
    await meter.refresh?.();
    history.sample();
  }, SAMPLE_INTERVAL_MS).unref();
  const losses = new Losses(peers, catalog.planners);
  const stopListening = peers.changes.listen(() => losses.update());
  void service.closed.then(() => {
    clearInterval(timer);
    stopListening();
  });
  return {
    async state() {
      const lost = losses.list;
      return {
        gatewayId: service.id,
        draining: service.requests.draining,
        openRequests: service.requests.size,
        models: modelStates(running, lost),
        chatModels: chatModelsOf(catalog.list()),
        lost,
        lastMinute: history.lastMinute,
        history: history.samples,
        recent: monitor.recent.slice(-MAX_RECENT).reverse(),
        queued: monitor.queued,
      };
    },
    workersOf: async (requestId) => monitor.routesOf(requestId).map(({ workerId }) => workerId),
  };
}
