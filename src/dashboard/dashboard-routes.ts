import type { RunningGateway } from "../gateway/start-gateway.js";
import { sendJson } from "../http/json.js";
import type { HttpRoute, HttpRoutes, RouteContext } from "../http/types.js";
import type { MeshStatus } from "../mesh/mesh-status.js";
import type { AccessView, DashboardState, MeshView, WorkersView } from "./dashboard-state.js";
import { History, SAMPLE_INTERVAL_MS } from "./history.js";
import { Losses } from "./losses.js";
import { chatModelsOf, modelStates } from "./model-states.js";
import { sendPageFile } from "./page-files.js";

const MAX_RECENT = 50;

/** Fails to compile if /v1/mesh stops giving what the page reads. */
export type CheckedMeshView<Status extends MeshView = MeshStatus> = Status;

/** Reads what the page shows beside /v1/mesh and /v1/usage. */
export interface Activity {
  (): DashboardState;
  workersOf(requestId: string): string[];
}

/** History is kept from now until the gateway closes. */
export function watchActivity(running: Pick<RunningGateway, "gateway" | "service" | "catalog" | "peers">): Activity {
  const { gateway, service, catalog, peers } = running;
  const { monitor } = gateway;
  const history = new History(monitor);
  const timer = setInterval(() => history.sample(), SAMPLE_INTERVAL_MS).unref();
  const losses = new Losses(peers, catalog.planners);
  const stopListening = peers.changes.listen(() => losses.update());
  void service.closed.then(() => {
    clearInterval(timer);
    stopListening();
  });
  const read = (): DashboardState => {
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
  };
  return Object.assign(read, { workersOf: (id: string) => monitor.routesOf(id).map(({ workerId }) => workerId) });
}

/** The page, its files, and its data. */
export function dashboardRoutes(activity: Activity): HttpRoutes {
  const get = (access: "open" | "operator", serve: HttpRoute["serve"]) => ({ method: "GET" as const, access, serve });
  const json = (access: "open" | "operator", read: (context: RouteContext) => object): HttpRoute =>
    get(access, (_, response, context) => sendJson(response, 200, read(context), { "cache-control": "no-store" }));
  return {
    "/": get("open", (_, response) => sendPageFile(response, "index.html")),
    "/dashboard/": get("open", (_, response, { rest }) => sendPageFile(response, rest)),
    // A page that waits for a key asks here, since each refusal elsewhere would count as a failed sign-in.
    "/v1/dashboard/access": json("open", ({ caller }): AccessView => ({ granted: caller.operator })),
    "/v1/dashboard/workers/": json("operator", ({ rest }): WorkersView => ({ workers: activity.workersOf(rest) })),
    "/v1/dashboard": json("operator", activity),
  };
}
