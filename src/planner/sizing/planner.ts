import { ControlService, type GetStatusResponse } from "../../gen/stator/v1/control_pb.js";
import { LoadService } from "../../gen/stator/v1/load_pb.js";
import { Role } from "../../gen/stator/v1/register_pb.js";
import type { Peer } from "../../mesh/peer.js";
import type { ScaledService } from "../scaler.js";
import type { GatewayReport, WorkerReport } from "./observation.js";
import { type Decision, Sizer } from "./sizer.js";

const CALL = { timeoutMs: 1000 };

export interface ServiceState {
  /** The service's ready workers. A data-parallel one is given as its ranks. */
  workers: readonly Peer[];
  gateways: readonly Peer[];
  /** The replicas that are asked for now. */
  count: number;
}

/** Asks a service's workers and the gateways how they are doing, and has a `Sizer` decide the count. */
export class Planner {
  readonly #sizer: Sizer;

  constructor(
    private readonly service: ScaledService,
    private readonly now: () => number = () => performance.now(),
  ) {
    this.#sizer = new Sizer({ ...service, isSplit: [Role.PREFILL, Role.DECODE].includes(service.role) });
  }

  /** Call it every few seconds, one call at a time, and also while no worker is ready, so that it can time starts. */
  async plan({ workers, gateways, count }: ServiceState): Promise<Decision | undefined> {
    const atMs = this.now();
    const engines = workers.filter(({ isHead }) => !isHead);
    const adapters = engines.flatMap(({ instance }) => instance.card?.adapters.map(({ name }) => name) ?? []);
    const models = [...new Set([this.service.model, ...adapters])];
    const [ofWorkers, ofGateways] = await Promise.all([
      Promise.all(engines.map(readWorker)),
      Promise.all(gateways.map((gateway) => this.#readGateway(gateway, models))),
    ]);
    return this.#sizer.decide({
      atMs,
      count,
      ready: new Set(engines.map(({ workerId }) => workerId)).size,
      workers: ofWorkers.filter((report) => report !== undefined),
      gateways: ofGateways.filter((report) => report !== undefined),
    });
  }

  async #readGateway(peer: Peer, models: string[]): Promise<GatewayReport | undefined> {
    const { firstTokenMs, interTokenMs } = this.service;
    try {
      const request = { models, firstTokenMs, interTokenMs };
      const { queued, requests, late, slow } = await peer.channel.client(LoadService).getLoad(request, CALL);
      return { id: peer.id, queued, totals: { requests, late, slow } };
    } catch {
      // An older gateway has one count for all models. It matters only while this service's workers are full.
      const status = await statusOf(peer);
      return status && { id: peer.id, queued: countOf(status.stats.queued) };
    }
  }
}

async function readWorker(peer: Peer): Promise<WorkerReport | undefined> {
  const status = await statusOf(peer);
  if (!status) return undefined;
  const { stats, activeRequests } = status;
  const slots = peer.instance.card?.capacity?.maxRunning ?? 0;
  const running = countOf(stats.running ?? Math.min(activeRequests, slots || Infinity));
  const { prompts, promptBusyMs, interTokens, interTokenMs } = stats;
  return {
    id: peer.id,
    running,
    waiting: countOf(stats.waiting ?? activeRequests - running),
    slots,
    cacheUse: countOf(countOf(stats.usedBlocks) / countOf(stats.totalBlocks)),
    totals:
      promptBusyMs === undefined
        ? undefined
        : {
            prompts: countOf(prompts),
            promptBusyMs: countOf(promptBusyMs),
            interTokens: countOf(interTokens),
            interTokenMs: countOf(interTokenMs),
          },
  };
}

/** ControlService is optional, and a frozen instance must not hold up the others. */
function statusOf({ channel }: Peer): Promise<GetStatusResponse | undefined> {
  return channel
    .client(ControlService)
    .getStatus({}, CALL)
    .catch(() => undefined);
}

/** Anyone may write a worker, and one NaN would stay in every mean. */
function countOf(value: number | undefined): number {
  return value !== undefined && value > 0 && value <= Number.MAX_SAFE_INTEGER ? value : 0;
}
