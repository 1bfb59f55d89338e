import { onAbort } from "../../common/abort.js";
import { Code, quote, StatorError } from "../../common/stator-error.js";
import type { Peer } from "../../mesh/peer.js";
import type { Flow } from "../../request/flow.js";
import { canServe, type Requirements } from "../../router/requirements.js";
import type { WorkerPool } from "../../router/worker-pool.js";
import type { RequestRecord } from "../request-record.js";
import type { Candidate } from "./backlogs.js";
import type { FairQueue, Queued, Ticket } from "./fair-queue.js";
import type { ModelQueues } from "./model-queues.js";

/** SDKs take a longer Retry-After for a mistake, and retry at once. */
const MAX_RETRY_SECONDS = 60;

/** What a job tells the queue of itself. */
export interface QueueRequest extends Pick<Queued<Peer>, "outputTokens" | "isBegun"> {
  /** With the served name of its model. */
  requirements: Requirements;
  /** If that names an adapter: its base, whose workers and queue it shares. */
  baseModel?: string | undefined;
  /** Bulk work has lines of its own, so that a query never waits behind it. */
  isBulk?: boolean;
  /** The pools that it may go to now, each with what a worker there must meet. */
  pools(): Iterable<[WorkerPool, Requirements]>;
  /** The prompt tokens to compute, and the memory that it holds. It is asked only if workers are busy. */
  size(): { tokens: number; bytes: number };
}

/** One job's place in its model's queue. */
export class QueuePlace {
  /** Once its turn has come: a worker that has room. The router may still prefer another. */
  worker: Peer | undefined;
  #ticket: Ticket<Peer> | undefined;

  constructor(
    private readonly queues: ModelQueues,
    private readonly record: RequestRecord,
    private readonly signal: AbortSignal,
  ) {}

  /** Resolves when a worker has room, or none could take the job at all. Throws if the job is refused or aborted. */
  wait(request: QueueRequest): Promise<void> {
    this.end(0);
    const model = request.baseModel ?? request.requirements.model!;
    const queue = this.queues.of(model);
    return new Promise((resolve, reject) => {
      let isOver = false;
      const cleanUps: (() => void)[] = [];
      const finish = (error?: unknown): void => {
        isOver = true;
        for (const cleanUp of cleanUps.splice(0)) cleanUp();
        if (error) reject(error);
        else resolve();
      };
      const giveUp = (error: unknown): void => {
        this.end(0);
        finish(error);
      };
      const onTurn = (worker: Peer | undefined): void => {
        this.worker = worker;
        finish();
      };
      const onRefusal = (limit: string): void =>
        finish(refusal(queue, `the queue for ${quote(model)} is at its limit of ${limit}`));
      this.#ticket = queue.enter(new QueuedJob(request, this.record.flow, onTurn, onRefusal));
      if (isOver) return;
      const { timeoutMs } = this.queues;
      const late = `no worker of ${quote(model)} had room within the queue's limit of ${timeoutMs / 1000} s`;
      const timer = setTimeout(() => giveUp(refusal(queue, late)), timeoutMs);
      cleanUps.push(() => clearTimeout(timer), this.record.queued(queue.depth));
      cleanUps.push(onAbort(this.signal, () => giveUp(this.signal.reason)));
    });
  }

  /** See `Ticket`, for this and the next two. */
  sent(worker: Peer, tokens: number): void {
    this.#ticket?.sent(worker, tokens);
  }

  started(): void {
    this.#ticket?.started();
  }

  end(computedTokens: number): void {
    const ticket = this.#ticket;
    this.#ticket = this.worker = undefined;
    ticket?.end(computedTokens);
  }
}

/** A class, since an object literal with getters is slow to make and takes several times the memory. */
class QueuedJob implements Queued<Peer> {
  readonly lane: string;
  readonly outputTokens: number;
  readonly isBegun: boolean;
  #size: ReturnType<QueueRequest["size"]> | undefined;

  constructor(
    private readonly request: QueueRequest,
    readonly flow: Flow,
    readonly onTurn: Queued<Peer>["onTurn"],
    readonly onRefusal: Queued<Peer>["onRefusal"],
  ) {
    const { model, workerId, fingerprint, input, needs = [] } = request.requirements;
    this.lane = [
      model,
      workerId,
      fingerprint,
      input?.kind,
      request.isBulk,
      ...needs.map(({ feature }) => feature),
    ].join(" ");
    this.outputTokens = request.outputTokens;
    this.isBegun = request.isBegun;
  }

  get tokens(): number {
    return this.#measure().tokens;
  }

  get bytes(): number {
    return this.#measure().bytes;
  }

  candidates(): Iterable<Candidate<Peer>> {
    return candidatesIn(this.request.pools());
  }

  #measure(): ReturnType<QueueRequest["size"]> {
    this.#size ??= this.request.size();
    return this.#size;
  }
}

/** As `WorkerPool.candidates`, but one at a time, since the first usually has room. */
function* candidatesIn(pools: Iterable<[WorkerPool, Requirements]>): Generator<Candidate<Peer>> {
  for (const [pool, requirements] of pools) {
    let hasQuickWorker = false;
    for (const worker of pool.ready) {
      if (worker.setAside || !canServe(worker, requirements)) continue;
      hasQuickWorker = true;
      yield candidateOf(pool, worker);
    }
    if (!hasQuickWorker) yield* pool.candidates(requirements).map((worker) => candidateOf(pool, worker));
  }
}

function candidateOf(pool: WorkerPool, worker: Peer): Candidate<Peer> {
  const { capacity } = worker.instance.card!;
  const { requests, prefillRate } = pool.targetOf(worker);
  if (!capacity?.backlogTokens) return { worker, capacity, requests };
  // Prompts that are at prefill workers count in the backlog of the worker that will answer them.
  const stated = capacity.backlogTokens * pool.prefillTimes;
  // A busy outside engine takes hundreds of milliseconds to start a prompt and to say so, and would run dry meanwhile.
  const backlogTokens = capacity.isFair ? stated : Math.max(stated, prefillRate);
  return { worker, capacity: { ...capacity, backlogTokens }, requests };
}

/** A client that comes back when half of the queue has gone finds room, and the workers have not run dry. */
function refusal({ drainMs }: FairQueue<Peer>, cause: string): StatorError {
  const retryAfterSeconds = Math.min(Math.max(Math.ceil(drainMs / 2000), 1), MAX_RETRY_SECONDS);
  return new StatorError(Code.ResourceExhausted, `${cause}; try again in ${retryAfterSeconds} s`, {
    retryAfterSeconds,
  });
}
