import { CONTEXT_EXCEEDED, Code, contextExceeded, StatorError } from "../common/stator-error.js";
import { type Start, ToolChoice } from "../gen/stator/v1/generate_pb.js";
import { ModelInput } from "../gen/stator/v1/model_card_pb.js";
import {
  type Attempt,
  type Failure,
  GaveUp,
  type Job,
  type JobProgress,
  judgeByCode,
  type Verdict,
} from "../mesh/failover.js";
import type { Peer } from "../mesh/peer.js";
import { checkStart, promptFieldOf, textLengthOf } from "../request/request-rules.js";
import { planKv, type RemotePrefillPolicy } from "../router/kv-plan.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import { type Prompt, promptOfTokens } from "../router/prompt.js";
import { canServe, type Requirements, whyNoneCanServe } from "../router/requirements.js";
import { standInTokens } from "../router/text-prompt.js";
import { type Placement, type Placer, WorkerPool } from "../router/worker-pool.js";
import { ConnectionLost } from "../rpc/generate/client.js";
import type { AnswerContext, OutputInit } from "../rpc/generate/types.js";
import type { Answer } from "./answer.js";
import type { PoisonFilter, Suspect } from "./poison.js";
import { CONNECT_WAIT_MS, checkAllowed, checkModel, noReadyWorker, poolsToTry } from "./pool-choice.js";
import type { ModelQueues } from "./queue/model-queues.js";
import { QueuePlace, type QueueRequest } from "./queue/queue-place.js";
import type { RequestRecord } from "./request-record.js";
import { type Variant, variantIn } from "./variant.js";
import { type Watchdog, WorkerHung } from "./watchdog/watchdog.js";
import { ContextFull, isRefusal, Loosened, WorkerAttempt } from "./worker-attempt.js";

/** For a worker that takes text, whose prompts the gateway does not count. */
const CHARACTERS_PER_TOKEN = 3;
/** What a queue charges for an answer until its length is known. */
const ASSUMED_OUTPUT_TOKENS = 256;
/** A waiting request holds its text and its ids. */
const BYTES = { perCharacter: 2, perToken: 12 };

export interface DispatchParts {
  catalog: ModelCatalog;
  placer: Placer;
  queues: ModelQueues;
  watchdog: Watchdog;
  poison: PoisonFilter;
  /** For workers whose records state no policy of their own. */
  remotePrefill: RemotePrefillPolicy | undefined;
  /** Makes the prompt as this pool's workers take it. */
  prepare(start: Start, pool: WorkerPool, context: AnswerContext): Promise<Answer>;
}

/** One Generate request as a job for `Failover`: finds it a worker, and another when that fails. */
export class Dispatch implements Job<OutputInit> {
  /** Whether any worker has been sent the request. */
  #wasPlaced = false;
  #isChecked = false;
  /** By `WorkerPool.key`, since each pool has its own tokenizer and template. */
  readonly #answers = new Map<string, Answer>();
  /** Set at the first output. Until then the request may go to any pool. */
  #home: { poolKey: string; answer: Answer } | undefined;
  /** A worker that gave the answer up in good order, and so has all of its KV. */
  #handedOverBy: Peer | undefined;
  readonly #suspect: Suspect;
  readonly #place: QueuePlace;
  #reviewedLosses = 0;
  #stalls = 0;

  constructor(
    private start: Start,
    /** Those that are known before the prompt is made. */
    readonly requirements: Requirements,
    private readonly parts: DispatchParts,
    private readonly record: RequestRecord,
    private readonly context: AnswerContext,
  ) {
    this.#suspect = { start, losses: [] };
    this.#place = new QueuePlace(parts.queues, record, context.signal);
  }

  get requestId(): string {
    return this.start.requestId;
  }

  get progress(): JobProgress {
    const answer = this.#home?.answer;
    return { started: answer !== undefined || this.start.resume !== undefined, resumable: answer?.resumable ?? true };
  }

  get waitLimitMs(): number | undefined {
    return this.#isNew ? CONNECT_WAIT_MS : undefined;
  }

  get #isNew(): boolean {
    return !this.#wasPlaced && !this.start.resume && !this.record.hasQueued;
  }

  canUse(worker: Peer): boolean {
    if (!canServe(worker, this.requirements)) return false;
    const poolKey = WorkerPool.keyOf(worker.instance.card!);
    const isAtHome = poolKey === (this.#home?.poolKey ?? poolKey);
    return isAtHome && canServe(worker, this.#requirementsOf(this.#answers.get(poolKey)));
  }

  async place(excluded: ReadonlySet<string>): Promise<Attempt<OutputInit> | undefined> {
    if (!this.#isChecked) this.#check();
    if (this.#reviewedLosses < this.#suspect.losses.length) await this.#reviewLosses(false);
    if (this.#isNew) checkModel(this.parts.catalog, this.requirements);
    const refusals: (StatorError | undefined)[] = [];
    for (const pool of this.#pools()) {
      const answer = await this.#answerIn(pool).catch(keepRefusal);
      if (answer instanceof StatorError) {
        refusals.push(answer);
        continue;
      }
      let variant = variantIn(pool, this.start, this.#requirementsOf(answer, excluded));
      let prompt = this.#promptOf(pool, answer, variant);
      // An answer that must move has had its turn.
      if (!this.#wasPlaced && !this.#place.worker) {
        if (this.parts.placer.lookUp) await this.parts.placer.lookUp(pool, prompt);
        await this.#place.wait(this.#queueRequest(pool, answer, prompt));
        if (this.#place.worker && !pool.ready.includes(this.#place.worker)) return this.place(excluded);
        if (variant.cacheKey.adapter) {
          // It may have been replaced during the wait.
          variant = variantIn(pool, this.start, this.#requirementsOf(answer, excluded), this.#place.worker);
          prompt = this.#promptOf(pool, answer, variant);
        }
      }
      const requirements = this.#requirementsOf(answer, excluded);
      requirements.fingerprint = variant.fingerprint;
      const avoided = this.parts.poison.avoided(this.#suspect, () => pool.candidates(requirements));
      if (avoided.length > 0) requirements.excluded = new Set([...excluded, ...avoided.map(({ id }) => id)]);
      const placement = await this.#route(pool, prompt, requirements);
      if (placement) return this.#attempt(pool, answer, variant, prompt, placement);
      refusals.push(whyNoneCanServe(pool.answering, requirements));
    }
    if (!this.#wasPlaced) this.#place.end(0);
    // The mesh may have changed while the prompt was made.
    if (this.#isNew) checkModel(this.parts.catalog, this.requirements);
    // Once a worker has had the request, one like it may be about to restart.
    if (!this.#wasPlaced && refusals.length > 0 && refusals.every(Boolean) && !this.#mayHaveAbsentWorker())
      throw refusals[0];
    return undefined;
  }

  async fail(error: unknown): Promise<unknown> {
    const final = await this.#explain(error).catch((thrown) => thrown);
    this.record.failed(final);
    return final;
  }

  end(): void {
    this.#place.end(this.record.computedTokens);
    this.record.end();
  }

  #check(): void {
    this.#isChecked = true;
    checkStart(this.start);
    this.parts.poison.check(this.start);
  }

  /** Rejects with the most telling error. */
  async #explain(error: unknown): Promise<never> {
    // A worker that takes tokens does not know that they came from a chat.
    if (error instanceof StatorError && error.reason === CONTEXT_EXCEEDED)
      throw contextExceeded(promptFieldOf(this.start), error.message, error.overflow);
    if (!(error instanceof GaveUp && error.job === this)) throw error;
    if (error.code === Code.Aborted) await this.#reviewLosses(true);
    throw this.#wasPlaced ? error : noReadyWorker(this.parts.catalog, this.start, this.requirements);
  }

  /** Throws if the request is what ends its workers. */
  #reviewLosses(isLast: boolean): Promise<void> {
    this.#reviewedLosses = this.#suspect.losses.length;
    return this.parts.poison.review(this.#suspect, isLast);
  }

  /** Whether a pool that was not tried, for want of a ready worker, has one that might take the request. */
  #mayHaveAbsentWorker(): boolean {
    const [answer] = this.#answers.values();
    const tried = this.#pools();
    const others = this.parts.catalog.pools.filter((pool) => !tried.includes(pool));
    return others.some(({ answering }) =>
      answering.some((one) => !one.ready && canServe(one, this.#requirementsOf(answer))),
    );
  }

  #pools(): WorkerPool[] {
    const { pools } = this.parts.catalog;
    if (this.#home) return pools.filter(({ key }) => key === this.#home!.poolKey);
    const hasRoom = ({ ready }: WorkerPool): number => Number(ready.includes(this.#place.worker!));
    return poolsToTry(pools, this.requirements).sort((a, b) => hasRoom(b) - hasRoom(a));
  }

  #promptOf({ card }: WorkerPool, answer: Answer, { cacheKey }: Variant): Prompt {
    const isRoutedByText = card.input === ModelInput.TEXT && !card.resumable && card.blockSize > 0;
    const tokens = isRoutedByText ? standInTokens(this.start) : answer.tokens;
    return promptOfTokens(tokens, cacheKey, answer.media);
  }

  #queueRequest(pool: WorkerPool, answer: Answer, prompt: Prompt): QueueRequest {
    const { start } = this;
    return {
      requirements: this.#requirementsOf(answer),
      baseModel: pool.card.name,
      pools: () => this.#pools().map((other) => [other, this.#requirementsOf(this.#answers.get(other.key))]),
      size: () => ({
        tokens: this.#promptTokensOf(answer) - pool.router.longestCached(prompt),
        bytes: BYTES.perCharacter * textLengthOf(start) + BYTES.perToken * answer.tokenCount,
      }),
      outputTokens: Math.min(start.maxTokens ?? Infinity, ASSUMED_OUTPUT_TOKENS),
      isBegun: false,
    };
  }

  #promptTokensOf(answer: Answer): number {
    return answer.tokenCount || textLengthOf(this.start) / CHARACTERS_PER_TOKEN;
  }

  #requirementsOf(
    answer: Answer | undefined,
    excluded?: ReadonlySet<string>,
    tokenCount = answer?.tokenCount ?? 0,
  ): Requirements {
    const { model, allowedModels, input, fingerprint, workerId } = this.requirements;
    const [needs, counts] = [answer?.needsAt(tokenCount), answer?.counts];
    const all = { model, allowedModels, input, fingerprint, workerId, needs, counts, tokenCount, excluded };
    return all satisfies Record<keyof Requirements, unknown>;
  }

  async #answerIn(pool: WorkerPool): Promise<Answer> {
    let answer = this.#answers.get(pool.key);
    if (answer) return answer;
    // Throws if the request names no model and there are several.
    if (!this.requirements.model) this.parts.catalog.find("");
    const model = this.requirements.model || pool.card.name;
    checkAllowed(this.parts.catalog, model, this.requirements.allowedModels);
    this.requirements.model = model;
    this.record.foundModel(model);
    const span = this.record.span?.child("tokenize");
    answer = await this.parts.prepare(this.start, pool, this.context).finally(() => span?.end());
    this.record.prepared(answer.tokenCount);
    this.record.admit(this.#promptTokensOf(answer));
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

  #attempt(
    pool: WorkerPool,
    answer: Answer,
    variant: Variant,
    prompt: Prompt,
    placement: Placement,
  ): Attempt<OutputInit> {
    const { peer } = placement;
    const { adapter } = variant.cacheKey;
    const { remotePrefill, watchdog, poison } = this.parts;
    const promptTokens = this.#promptTokensOf(answer);
    this.#wasPlaced = true;
    this.record.sent();
    this.#place.sent(peer, promptTokens - placement.overlapTokens);
    return new WorkerAttempt({
      pool,
      answer,
      variant,
      placement,
      plan: planKv(pool, placement, prompt, { remotePrefill, handedOverBy: this.#handedOverBy, adapter }),
      watchdog,
      record: this.record,
      place: this.#place,
      context: this.context,
      traceparent: this.start.traceparent,
      promptTokens,
      stalls: this.#stalls,
      holdsBack: this.#isForcedCall && !this.#couldGoOnIn(pool, answer),
      probation: () => poison.probation(this.#suspect, peer, this.context.signal),
      fitsElsewhere: (tokenCount) => pool.candidates(this.#requirementsOf(answer, undefined, tokenCount)).length > 0,
      canMove: () => answer.resumable && this.#hasAlternativeTo(peer),
      onFirstOutput: () => {
        this.#home = { poolKey: pool.key, answer };
        if (adapter) this.requirements.fingerprint = variant.fingerprint;
      },
      onFailure: (failure, tokens) => this.#failed(peer, failure, tokens),
    });
  }

  /** A call is of use only whole, so little is lost if it is not streamed. */
  get #isForcedCall(): boolean {
    const { input } = this.start;
    return input.case === "chat" && input.value.toolChoice === ToolChoice.REQUIRED;
  }

  /** Whether the pool has a worker that could take the answer up once it has begun. */
  #couldGoOnIn({ answering }: WorkerPool, answer: Answer): boolean {
    const requirements = { ...this.requirements, workerId: "", needs: answer.needsAt(answer.tokenCount + 1) };
    return answering.some((worker) => canServe(worker, requirements));
  }

  /** A pinned request stays on a worker that is only slow. */
  #hasAlternativeTo(peer: Peer): boolean {
    const workerId = peer.ready ? this.requirements.workerId : undefined;
    const pools = this.#home ? this.#pools() : poolsToTry(this.parts.catalog.pools, { ...this.requirements, workerId });
    return pools.some((pool) =>
      pool
        .candidates({ ...this.#requirementsOf(this.#answers.get(pool.key)), workerId })
        .some((other) => other !== peer && !other.setAside),
    );
  }

  #failed(worker: Peer, { error: failure, verdict }: Failure, tokens: number): void {
    if (verdict === "retry") return;
    const progressed = tokens > 0;
    if (verdict === "loss") this.record.lostWorker();
    // The gateway's own pause excuses a lost connection, but the request may have ended that worker all the same.
    if (verdict === "loss" || failure instanceof ConnectionLost)
      this.#suspect.losses.push({ worker, tokens, departures: this.parts.catalog.departures });
    if (progressed) this.#stalls = 0;
    if (failure instanceof WorkerHung) this.#stalls++;
    const goesOn = verdict !== "final" && this.progress.resumable;
    if (progressed && goesOn && !(failure instanceof ContextFull)) this.record.moved();
    const isInGoodOrder = failure.code === Code.Unavailable && !(failure instanceof ConnectionLost || worker.setAside);
    if (progressed) this.#handedOverBy = isInGoodOrder ? worker : undefined;
    if (failure.code === Code.ResourceExhausted && !progressed) return;
    // If the worker named by `worker_id` is lost or leaves, any other may continue the answer.
    this.requirements.workerId = undefined;
    this.start = { ...this.start, workerId: "" };
  }
}

/** What one pool's template or context cannot take, another's may. */
function keepRefusal(error: unknown): StatorError {
  if (isRefusal(error)) return error;
  throw error;
}

export function judgeWorker(error: StatorError): Verdict {
  if (error instanceof Loosened) return "retry";
  return error instanceof WorkerHung ? "loss" : judgeByCode(error);
}
