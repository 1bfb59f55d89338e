import { Code, StatorError } from "../common/stator-error.js";
import { FinishReason, type Output, type Start } from "../gen/stator/v1/generate_pb.js";
import { cacheKeyFromWire } from "../kv/cache-key.js";
import type { Attempt, Job, Progress } from "../mesh/failover.js";
import type { Peer } from "../mesh/peer.js";
import { type KvPlan, planKv, type RemotePrefillPolicy } from "../router/kv-plan.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import { type Prompt, promptOfTokens } from "../router/prompt.js";
import { canServe, type Requirements, whyNoneCanServe } from "../router/requirements.js";
import type { Placement, Placer, WorkerPool } from "../router/worker-pool.js";
import { ConnectionLost } from "../rpc/generate/client.js";
import type { OutputInit } from "../rpc/generate/types.js";
import { failureOf, outcomeOf } from "../telemetry/outcome.js";
import type { Answer } from "./answer.js";
import { checkModel, poolsToTry } from "./pool-choice.js";
import type { RequestRecord } from "./request-record.js";

/** How long a new request waits for a listed worker to become reachable. */
const CONNECT_WAIT_MS = 5000;

export interface DispatchParts {
  catalog: ModelCatalog;
  placer: Placer;
  /** For workers whose records state no policy of their own. */
  remotePrefill: RemotePrefillPolicy | undefined;
  /** Makes the prompt as this pool's workers take it. */
  prepare(start: Start, pool: WorkerPool, signal: AbortSignal): Promise<Answer>;
}

/** An answer has filled its worker's context, and goes on where there is room. */
class ContextFull extends StatorError {}

/** One Generate request as a job for `Failover`: finds it a worker, and turns that worker's outputs into the client's. */
export class Dispatch implements Job<OutputInit> {
  /** Whether any worker has been sent the request. */
  wasPlaced = false;
  /** By `WorkerPool.key`, since each pool has its own tokenizer and template. */
  readonly #answers = new Map<string, Answer>();
  /** Set at the first output. Until then the request may go to any pool. */
  #home: { poolKey: string; answer: Answer } | undefined;
  /** A worker that gave the answer up in good order, and so has all of its KV. */
  #handedOverBy: Peer | undefined;

  constructor(
    private start: Start,
    /** Those that are known before the prompt is made. */
    private readonly requirements: Requirements,
    private readonly parts: DispatchParts,
    private readonly record: RequestRecord,
    private readonly signal: AbortSignal,
  ) {}

  get requestId(): string {
    return this.start.requestId;
  }

  get progress(): Progress {
    const answer = this.#home?.answer;
    return { started: answer !== undefined || this.start.resume !== undefined, resumable: answer?.resumable ?? true };
  }

  get waitLimitMs(): number | undefined {
    return this.#isNew ? CONNECT_WAIT_MS : undefined;
  }

  get #isNew(): boolean {
    return !this.wasPlaced && !this.start.resume;
  }

  candidates(): Peer[] {
    return this.#pools().flatMap((pool) => pool.candidates(this.#requirementsOf(this.#answers.get(pool.key))));
  }

  async place(excluded: ReadonlySet<string>): Promise<Attempt<OutputInit> | undefined> {
    if (this.#isNew) checkModel(this.parts.catalog, this.requirements);
    const refusals: (StatorError | undefined)[] = [];
    for (const pool of this.#pools()) {
      const answer = await this.#answerIn(pool).catch(keepRefusal);
      if (answer instanceof StatorError) {
        refusals.push(answer);
        continue;
      }
      const requirements = { ...this.#requirementsOf(answer), excluded };
      const prompt = promptOfTokens(answer.tokens, cacheKeyFromWire(this.start), answer.media);
      const placement = await this.#route(pool, prompt, requirements);
      if (placement) return this.#attempt(pool, answer, prompt, placement);
      refusals.push(whyNoneCanServe(pool.answering, requirements));
    }
    // The mesh may have changed while the prompt was made.
    if (this.#isNew) checkModel(this.parts.catalog, this.requirements);
    // Once a worker has had the request, one like it may be about to restart.
    if (!this.wasPlaced && refusals.length > 0 && refusals.every(Boolean)) throw refusals[0];
    return undefined;
  }

  #pools(): WorkerPool[] {
    const { pools } = this.parts.catalog;
    return this.#home ? pools.filter(({ key }) => key === this.#home!.poolKey) : poolsToTry(pools, this.requirements);
  }

  #requirementsOf(answer: Answer | undefined, tokenCount = answer?.tokenCount ?? 0): Requirements {
    return { ...this.requirements, tokenCount, needs: answer?.needsAt(tokenCount), counts: answer?.counts };
  }

  async #answerIn(pool: WorkerPool): Promise<Answer> {
    let answer = this.#answers.get(pool.key);
    if (answer) return answer;
    // Throws if the request names no model and there are several.
    if (!this.requirements.model) this.parts.catalog.find("");
    this.requirements.model = pool.card.name;
    this.record.foundModel(pool.card.name);
    const span = this.record.span?.child("tokenize");
    answer = await this.parts.prepare(this.start, pool, this.signal).finally(() => span?.end());
    this.record.prepared(answer.tokenCount);
    this.#answers.set(pool.key, answer);
    return answer;
  }

  async #route(pool: WorkerPool, prompt: Prompt, requirements: Requirements): Promise<Placement | undefined> {
    const span = this.record.span?.child("route");
    const traceparent = span?.traceparent ?? this.start.traceparent;
    const placement = await this.parts.placer.place(pool, prompt, requirements, traceparent);
    if (placement) {
      span?.set({
        "stator.worker": placement.peer.id,
        "stator.policy": placement.policy,
        "stator.overlap_tokens": placement.overlapTokens,
        "stator.cost": placement.cost,
      });
    }
    span?.end();
    return placement;
  }

  #attempt(pool: WorkerPool, answer: Answer, prompt: Prompt, placement: Placement): Attempt<OutputInit> {
    const { peer } = placement;
    const { remotePrefill } = this.parts;
    const plan = planKv(pool, placement, prompt, { remotePrefill, handedOverBy: this.#handedOverBy });
    const span = this.record.span?.child("dispatch", { "stator.worker": peer.id });
    const outputsBefore = this.record.outputs;
    this.wasPlaced = true;
    return {
      peer,
      run: () => this.#run(pool, answer, placement, plan, span?.traceparent ?? this.start.traceparent),
      end: (failure) => {
        span?.end(failure && !(failure instanceof ContextFull) ? failureOf(outcomeOf(failure)) : undefined);
        plan.booking?.release();
        placement.release();
        if (failure) this.#failed(peer, failure, this.record.outputs > outputsBefore);
      },
    };
  }

  async *#run(
    pool: WorkerPool,
    answer: Answer,
    placement: Placement,
    plan: KvPlan,
    traceparent: string,
  ): AsyncGenerator<OutputInit> {
    const { peer } = placement;
    let isFirst = true;
    const request = { ...answer.workerRequest(), ...plan.hints, traceparent };
    for await (const fromWorker of peer.generate(request, this.signal)) {
      if (fromWorker.finish && this.#fitsOnlyElsewhere(peer, pool, answer, fromWorker)) fromWorker.finish = undefined;
      const output = answer.accept(fromWorker);
      if (isFirst) {
        isFirst = false;
        this.#home = { poolKey: pool.key, answer };
        placement.prefilled();
        plan.booking?.prefilled();
        plan.booking?.release();
        // A processor tells the route that it took itself.
        output.route ??= routeOf(pool, placement, plan);
      }
      // A client that is slow to take its last output is no load on the worker.
      if (output.finish) placement.release();
      this.record.output(output);
      yield output;
      if (output.finish) return;
    }
    throw new ContextFull(Code.Unavailable, `the answer has filled the context of ${peer.id}`);
  }

  /** Whether the worker ended the answer only because its context is full, and another can go on with it. */
  #fitsOnlyElsewhere(peer: Peer, pool: WorkerPool, answer: Answer, { tokenIds, finish }: Output): boolean {
    if (finish?.reason !== FinishReason.LENGTH || answer.tokenCount === 0) return false;
    const tokenCount = answer.tokenCount + tokenIds.length;
    return !canServe(peer, { tokenCount }) && pool.candidates(this.#requirementsOf(answer, tokenCount)).length > 0;
  }

  #failed(peer: Peer, failure: StatorError, progressed: boolean): void {
    if (progressed && !(failure instanceof ContextFull)) this.record.moved();
    if (progressed)
      this.#handedOverBy = failure.code === Code.Unavailable && !(failure instanceof ConnectionLost) ? peer : undefined;
    if (failure.code === Code.ResourceExhausted && !progressed) return;
    // If the worker named by `worker_id` is lost or leaves, any other may continue the answer.
    this.requirements.workerId = undefined;
    this.start = { ...this.start, workerId: "" };
  }
}

/** What one pool's template or context cannot take, another's may. */
function keepRefusal(error: unknown): StatorError {
  if (error instanceof StatorError && (error.code === Code.InvalidArgument || error.code === Code.Unimplemented))
    return error;
  throw error;
}

function routeOf({ card, fingerprint }: WorkerPool, placement: Placement, plan: KvPlan): OutputInit["route"] {
  const { peer, policy, overlapTokens, cost } = placement;
  const { workerId, rank } = peer;
  const prefillWorkerId = plan.booking && plan.hints.prefillWorker?.instanceId;
  return { workerId, rank, fingerprint, model: card.name, policy, overlapTokens, cost, prefillWorkerId };
}
