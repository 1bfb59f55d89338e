import { getHeapStatistics } from "node:v8";
import type { Peer } from "../../mesh/peer.js";
import type { ModelCatalog } from "../../router/model-catalog.js";
import { FairQueue } from "./fair-queue.js";

export const DEFAULT_QUEUE_TIMEOUT_MS = 600_000;

/** Each is for the queue of one model. */
export interface QueueOptions {
  /** Defaults to as many as its workers' own queues hold together. */
  queueRequests?: number | undefined;
  /** Defaults to half of what a gateway allows all its open requests. */
  queueMemory?: number | undefined;
  queueTimeoutMs?: number | undefined;
}

/** A gateway's queues, one for each model. */
export class ModelQueues {
  readonly timeoutMs: number;
  readonly #byModel = new Map<string, FairQueue<Peer>>();

  constructor(
    private readonly catalog: ModelCatalog,
    private readonly options: QueueOptions,
  ) {
    this.timeoutMs = options.queueTimeoutMs ?? DEFAULT_QUEUE_TIMEOUT_MS;
    catalog.changes.listen(() => {
      for (const [model, queue] of this.#byModel) {
        if (queue.idle) this.#byModel.delete(model);
        else queue.release();
      }
    });
  }

  /** `model` must be a served name. Do not keep the result without a ticket in it. */
  of(model: string): FairQueue<Peer> {
    if (!this.#byModel.has(model)) {
      const { queueRequests, queueMemory = Math.floor(getHeapStatistics().heap_size_limit / 6) } = this.options;
      const atWorkers = (): number => this.#waitingPlacesOf(model);
      const limits = {
        bytes: queueMemory,
        get requests(): number {
          return queueRequests ?? atWorkers();
        },
      };
      this.#byModel.set(model, new FairQueue(limits));
    }
    return this.#byModel.get(model)!;
  }

  #waitingPlacesOf(model: string): number {
    const workers = this.catalog.pools.filter(({ card }) => card.name === model).flatMap(({ ready }) => ready);
    // Where a worker states no limit, the gateway's own on open requests is the bound.
    return workers.reduce((sum, { instance }) => sum + (instance.card!.capacity?.maxWaiting || Infinity), 0);
  }
}
