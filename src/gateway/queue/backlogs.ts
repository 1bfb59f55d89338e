import type { Capacity } from "../../gen/stator/v1/model_card_pb.js";
import type { Flow } from "../../request/flow.js";

/** A fair worker lets a prompt pass those that are over this many times as long, and so they do not hold it up. */
const PASSED_LENGTH = 2;
/** A worker whose slots are all taken is still sent a few, so that a freed slot is filled at its next step. */
const STANDBY = { least: 2, share: 1 / 8 };

/** A worker that could take a request, as it stands now. */
export interface Candidate<Worker> {
  worker: Worker;
  capacity: Omit<Capacity, "$typeName"> | undefined;
  /** Running or waiting there, from every gateway. */
  requests: number;
}

/** A request that has been sent and has no output yet. */
export interface Pending {
  flow: Flow;
  /** Of its prompt, that must be computed. */
  readonly tokens: number;
}

/** What this gateway has waiting at each worker, and so whether that is busy. */
export class Backlogs<Worker> {
  readonly #byWorker = new Map<Worker, Set<Pending>>();
  readonly #countByFlow = new Map<string, number>();

  /** Returns the way to take it off again. Call that once. */
  add(worker: Worker, pending: Pending): () => void {
    const backlog = this.#byWorker.get(worker) ?? new Set();
    this.#byWorker.set(worker, backlog.add(pending));
    this.#count(pending.flow, 1);
    return () => {
      backlog.delete(pending);
      if (backlog.size === 0) this.#byWorker.delete(worker);
      this.#count(pending.flow, -1);
    };
  }

  has({ id }: Flow): boolean {
    return this.#countByFlow.has(id);
  }

  /** It reads `request.tokens` only if it must. */
  hasRoom({ worker, capacity, requests }: Candidate<Worker>, request: Pending): boolean {
    const backlog = this.#byWorker.get(worker);
    if (!capacity || !backlog) return true;
    const { maxRunning, maxWaiting, backlogTokens, isFair } = capacity;
    if (backlog.size >= (maxWaiting || Infinity)) return false;
    // A flow may always have one request waiting at a worker, so a light user never queues behind a heavy one.
    if (!this.has(request.flow)) return true;
    const rivals = [...backlog].filter(({ flow }) => !isFair || flow.priority === request.flow.priority);
    const standby = Math.max(STANDBY.least, maxRunning * STANDBY.share);
    if (requests >= (maxRunning || Infinity) && rivals.length >= standby) return false;
    const limit = backlogTokens || Infinity;
    const tokensUpTo = (most: number): number =>
      rivals.reduce((sum, { tokens }) => sum + (tokens <= most ? tokens : 0), 0);
    return tokensUpTo(Infinity) < limit || tokensUpTo(PASSED_LENGTH * request.tokens) < limit;
  }

  #count({ id }: Flow, change: number): void {
    const count = (this.#countByFlow.get(id) ?? 0) + change;
    if (count > 0) this.#countByFlow.set(id, count);
    else this.#countByFlow.delete(id);
  }
}
