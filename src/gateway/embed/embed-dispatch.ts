import { withAbortScope } from "../../common/abort.js";
import { runWindow } from "../../common/run-window.js";
import { Code, quote, StatorError } from "../../common/stator-error.js";
import { Priority } from "../../gen/stator/v1/generate_pb.js";
import { type Attempt, Failover, type FailoverOptions, GaveUp, type Job, whenAwake } from "../../mesh/failover.js";
import type { Peer } from "../../mesh/peer.js";
import { cutIntoParts, estimateTokens, isBulk, type Part } from "../../request/embed-parts.js";
import {
  checkAgainstCard,
  checkRowsRequest,
  inputsOf,
  kindOfRequest,
  type RowsRequest,
  widthOf,
} from "../../request/embed-rules.js";
import type { ModelCatalog } from "../../router/model-catalog.js";
import { NO_HASHES } from "../../router/prompt.js";
import { canServe, type Requirements } from "../../router/requirements.js";
import type { Placement, WorkerPool } from "../../router/worker-pool.js";
import { emptyRows, type Rows, rowAt } from "../../rpc/embed/rows.js";
import type { RowsContext } from "../../rpc/embed/server.js";
import { outcomeOf } from "../../telemetry/outcome.js";
import {
  CONNECT_WAIT_MS,
  checkModel,
  hasOtherWorker,
  noReadyWorker,
  poolsToTry,
  routeOf,
  soleModelOf,
} from "../pool-choice.js";
import type { ModelQueues } from "../queue/model-queues.js";
import { QueuePlace, type QueueRequest } from "../queue/queue-place.js";
import type { RequestRecord } from "../request-record.js";
import { type Watchdog, WorkerHung } from "../watchdog/watchdog.js";
import { callForPart } from "./part-call.js";

/** Large enough that a call costs little beside it, and small enough to spread, and to do again. */
const PART_LIMITS = { tokens: 4096, inputs: 128 };
/** Of one request. While a worker computes one, the next are on their way or being tokenized. */
const PARTS_PER_WORKER = 3;
/** Of text, for the queue's bound on memory. */
const BYTES_PER_TOKEN = 8;

export interface EmbedParts {
  catalog: ModelCatalog;
  queues: ModelQueues;
  watchdog: Watchdog;
  failover: FailoverOptions;
}

/** The pool that began a request has no ready worker, and another of its model has. */
class PoolGone extends StatorError {}

/** One request of EmbedService: cuts it into parts, and runs each as a job for `Failover` on the workers of one pool. */
export class EmbedDispatch {
  readonly #requirements: Requirements;
  /** Vectors of different fingerprints must not be mixed, so the first part's pool gets the rest. */
  #home: { poolKey: string; rows: Rows } | undefined;
  #wasPlaced = false;
  #isCut = false;

  constructor(
    private request: RowsRequest,
    private readonly gateway: EmbedParts,
    private readonly record: RequestRecord,
    private readonly context: RowsContext,
  ) {
    const { workerId } = request;
    const model = request.model || soleModelOf(context.caller);
    this.#requirements = {
      model,
      workerId,
      allowedModels: context.caller?.models,
      input: { kind: kindOfRequest(request), media: undefined },
    };
  }

  async run(): Promise<Rows> {
    const { record, context } = this;
    try {
      const { wake } = this.gateway.failover;
      const rows = await this.#runParts(
        await whenAwake(wake, this.#requirements, context.signal, () => this.#prepare()),
      );
      record.computed(inputsOf(this.request).count, rows.promptTokens, rows.routes);
      return { ...rows, routes: rows.routes.map((route) => ({ ...route, ...record.standing })) };
    } catch (error) {
      record.failed(context.signal.reason ?? error);
      throw error;
    } finally {
      record.end();
    }
  }

  #prepare(): Part[] {
    checkRowsRequest(this.request);
    const { card } = checkModel(this.gateway.catalog, this.#requirements);
    this.#requirements.model = card.name;
    this.record.foundModel(card.name);
    checkAgainstCard(this.request, card);
    const estimates = estimateTokens(this.request, card.contextLength);
    this.context.reserve(estimates.length * widthOf(this.request, card) * Float32Array.BYTES_PER_ELEMENT);
    this.record.admit(estimates.reduce((sum, tokens) => sum + tokens, 0));
    const { priority } = this.record.standing;
    const bulk = priority === Priority.BATCH || isBulk(this.request, estimates);
    this.request = { ...this.request, model: card.name, priority, bulk };
    const parts = cutIntoParts(estimates, PART_LIMITS);
    this.#isCut = parts.length > 1;
    return parts;
  }

  /** The client has nothing yet, so a request whose pool has gone can start again on another. */
  async #runParts(parts: readonly Part[]): Promise<Rows> {
    const { failover } = this.gateway;
    const width = (): number => PARTS_PER_WORKER * (this.#readyPool()?.candidates(this.#requirements).length ?? 1);
    for (let restarts = 0; ; restarts++) {
      try {
        await runWindow(parts, width, this.context.signal, (part, signal) =>
          new Failover(this.#jobOf(part, signal), failover).result(signal),
        );
        return this.#home!.rows;
      } catch (error) {
        if (!(error instanceof PoolGone) || restarts >= failover.maxFailovers) throw error;
        this.#home = undefined;
        this.record.moved();
      }
    }
  }

  /** The home pool, if it has a ready worker. Without a home, any pool that has. */
  #readyPool(): WorkerPool | undefined {
    const pools = poolsToTry(this.gateway.catalog.pools, this.#requirements);
    return this.#home ? pools.find(({ key }) => key === this.#home!.poolKey) : pools[0];
  }

  #jobOf(part: Part, signal: AbortSignal): Job<void> {
    const { catalog } = this.gateway;
    const requirements = this.#requirements;
    const history = { stalls: 0, wasSent: false, place: new QueuePlace(this.gateway.queues, this.record, signal) };
    const dispatch = this;
    const job: Job<void> = {
      requestId: this.request.requestId,
      requirements,
      // A part that finds the workers full waits for room, since giving up would waste the others.
      progress: { started: this.#isCut, resumable: true },
      get waitLimitMs() {
        return dispatch.#wasPlaced || dispatch.record.hasQueued ? undefined : CONNECT_WAIT_MS;
      },
      canUse: (worker) => canServe(worker, requirements),
      place: async (excluded) => {
        if (!history.wasSent) await history.place.wait(this.#queueRequest(part));
        const pool = this.#readyPool();
        if (!pool && poolsToTry(catalog.pools, requirements).length > 0)
          throw new PoolGone(Code.Unavailable, `the workers of ${quote(requirements.model)} keep changing`);
        if (!pool) return undefined;
        if (!this.#home) this.#settleIn(pool);
        const prompt = { tokenCount: part.tokens, hashes: () => NO_HASHES };
        const placement = pool.placeByLoad(prompt, { ...requirements, excluded });
        return placement && this.#attempt(part, pool, placement, history, signal);
      },
      fail: async (error) =>
        error instanceof GaveUp && !this.#wasPlaced ? noReadyWorker(catalog, this.request, requirements) : error,
      end: () => history.place.end(history.wasSent ? part.tokens : 0),
    };
    return job;
  }

  #queueRequest({ tokens }: Part): QueueRequest {
    const requirements = this.#requirements;
    return {
      requirements,
      pools: () => [this.#readyPool() ?? []].flat().map((pool) => [pool, requirements]),
      size: () => ({ tokens, bytes: BYTES_PER_TOKEN * tokens }),
      outputTokens: 0,
      isBegun: this.#wasPlaced,
      isBulk: this.request.bulk,
    };
  }

  #settleIn({ key, card }: WorkerPool): void {
    checkAgainstCard(this.request, card);
    this.#home = { poolKey: key, rows: emptyRows(inputsOf(this.request).count, widthOf(this.request, card)) };
  }

  #attempt(
    part: Part,
    pool: WorkerPool,
    placement: Placement,
    history: { stalls: number; wasSent: boolean; place: QueuePlace },
    signal: AbortSignal,
  ): Attempt<void> {
    const { peer } = placement;
    const { rows } = this.#home!;
    this.#wasPlaced = history.wasSent = true;
    this.record.sent();
    history.place.sent(peer, part.tokens);
    const compute = async (): Promise<void> => {
      const result = await this.#watchedCall(part, pool, peer, history.stalls, signal);
      if (result.width !== rows.width)
        throw new StatorError(Code.Internal, `${peer.name} has other dimensions than the workers of its fingerprint`);
      for (const [at, index] of part.indexes.entries()) rowAt(rows, index).set(rowAt(result, at));
      rows.promptTokens += result.promptTokens;
      this.record.computedPart(result.promptTokens);
      if (rows.routes.some(({ workerId, rank }) => workerId === peer.workerId && rank === peer.rank)) return;
      rows.routes.push(routeOf(pool, placement));
    };
    return {
      peer,
      async *run() {
        yield await compute();
      },
      end: (failure) => {
        placement.release();
        history.place.started();
        if (!failure || failure.verdict === "final" || failure.error.code === Code.ResourceExhausted) return;
        // If the worker named by `worker_id` is lost or leaves, any other may do the rest.
        this.#requirements.workerId = undefined;
        if (failure.error instanceof WorkerHung) history.stalls++;
        if (failure.verdict !== "loss") return;
        this.record.lostWorker();
        this.record.moved();
      },
    };
  }

  /** The watchdog may end the call, if the worker has hung and another is there. */
  #watchedCall(part: Part, pool: WorkerPool, worker: Peer, stalls: number, signal: AbortSignal): Promise<Rows> {
    const { catalog, watchdog } = this.gateway;
    const { indexes, tokens } = part;
    const span = this.record.span?.child("part", { "stator.worker": worker.id, "stator.inputs": indexes.length });
    const traceparent = span?.traceparent ?? this.context.traceparent;
    return withAbortScope(signal, async (scope) => {
      let received = 0;
      const report = watchdog.watch(pool, worker, {
        promptTokens: tokens,
        stalls,
        received: () => received,
        canMove: () => hasOtherWorker(catalog, this.#requirements, worker),
        cancel: (reason) => scope.abort(reason),
      });
      try {
        const rows = await callForPart(worker, this.request, indexes, { signal: scope.signal, traceparent });
        received = 1;
        report.first(0);
        report.end("finished");
        span?.end();
        return rows;
      } catch (error) {
        report.end(scope.signal.aborted ? "cancelled" : StatorError.from(error));
        span?.end(signal.aborted ? undefined : outcomeOf(error));
        throw error;
      }
    });
  }
}
