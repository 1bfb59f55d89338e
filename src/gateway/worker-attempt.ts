import { gather } from "../common/gather.js";
import { Code, StatorError } from "../common/stator-error.js";
import { FinishReason, type Output } from "../gen/stator/v1/generate_pb.js";
import { cacheKeyToWire } from "../kv/cache-key.js";
import type { Attempt, Failure } from "../mesh/failover.js";
import type { Peer } from "../mesh/peer.js";
import type { KvPlan } from "../router/kv-plan.js";
import { canServe } from "../router/requirements.js";
import type { Placement, WorkerPool } from "../router/worker-pool.js";
import type { Call, CallOutcome } from "../rpc/generate/client.js";
import type { AnswerContext, OutputInit } from "../rpc/generate/types.js";
import { failureOf, outcomeOf } from "../telemetry/outcome.js";
import type { Span } from "../telemetry/tracing.js";
import type { Answer } from "./answer.js";
import type { QueuePlace } from "./queue/queue-place.js";
import type { RequestRecord } from "./request-record.js";
import type { Variant } from "./variant.js";
import type { Report } from "./watchdog/vitals.js";
import type { Watchdog } from "./watchdog/watchdog.js";

/** An answer has filled its worker's context, and goes on where there is room. */
export class ContextFull extends StatorError {}

/** A worker refused a request, which now asks less and can be sent again. */
export class Loosened extends StatorError {}

export interface AttemptParts {
  pool: WorkerPool;
  answer: Answer;
  variant: Variant;
  placement: Placement;
  plan: KvPlan;
  record: RequestRecord;
  place: QueuePlace;
  watchdog: Watchdog;
  context: AnswerContext;
  traceparent: string;
  /** See `Watched`. */
  promptTokens: number;
  stalls: number;
  /** Gives the client nothing until the worker has finished, so that after a loss the answer can begin again. */
  holdsBack: boolean;
  /** Waits for the request's turn on the worker, if it must. Gives the way to end the turn. */
  probation(): Promise<() => void> | undefined;
  /** Whether a worker could take the answer up at this length. */
  fitsElsewhere(tokenCount: number): boolean;
  /** Whether a worker in good standing could take it up now. */
  canMove(): boolean;
  onFirstOutput(): void;
  onFailure(failure: Failure, tokens: number): void;
}

/** One request on one worker: sends it, keeps the books, and turns the worker's outputs into the client's. */
export class WorkerAttempt implements Attempt<OutputInit> {
  readonly peer: Peer;
  readonly #span: Span | undefined;
  #call: Call | undefined;
  #report: Report | undefined;
  #prefillReport: Report | undefined;
  #endProbation: (() => void) | undefined;
  #outputs: AsyncIterator<Output> | Iterator<Output> | undefined;
  /** The rest of what one output of the worker's gave. */
  #waiting: OutputInit[] = [];
  #hasAccepted = false;
  #isComplete = false;

  constructor(private readonly parts: AttemptParts) {
    this.peer = parts.placement.peer;
    this.#span = parts.record.span?.child("dispatch", { "stator.worker": this.peer.id });
  }

  /** Written out, since a generator here would cost a twentieth of all that a gateway spends on a token. */
  run(): AsyncIterable<OutputInit> {
    const step = (result: IteratorResult<Output>): IteratorResult<OutputInit> => {
      if (result.done) throw new ContextFull(Code.Unavailable, `the answer has filled the context of ${this.peer.id}`);
      return { done: false, value: this.#pass(this.#waiting.shift() ?? this.#accept(result.value)) };
    };
    const fail = (error: unknown): never => {
      // Outside engines do not say which field they refuse, so any refusal may be of the constraint.
      if (!isRefusal(error) || this.#received() > 0 || !this.parts.answer.loosen?.()) throw error;
      throw new Loosened(error.code, error.message, { cause: error });
    };
    const next = (): Promise<IteratorResult<OutputInit>> => {
      if (this.#isComplete) return Promise.resolve({ done: true, value: undefined });
      if (this.#waiting.length > 0) return Promise.resolve({ done: false, value: this.#pass(this.#waiting.shift()!) });
      return Promise.resolve(this.#outputs?.next() ?? this.#open()).then(step, fail);
    };
    return { [Symbol.asyncIterator]: () => ({ next }) };
  }

  end(failure: Failure | undefined): void {
    const error = failure?.error;
    this.#span?.end(error && !(error instanceof ContextFull) ? failureOf(outcomeOf(error)) : undefined);
    this.#call?.cancel();
    this.#close("cancelled");
    if (failure) this.parts.onFailure(failure, this.#received());
  }

  readonly #received = (): number => this.#call?.received() ?? 0;

  /** Gives the first output. */
  async #open(): Promise<IteratorResult<Output>> {
    const turn = this.parts.probation();
    if (turn) {
      this.#endProbation = await turn;
      // The request before this one may have ended the worker.
      await this.peer.confirmAlive();
    }
    const call = this.#send();
    this.#outputs = this.parts.holdsBack ? (await gather(call)).values() : call[Symbol.asyncIterator]();
    return this.#outputs.next();
  }

  /** The books follow the worker and not the client, which may be slow to read. */
  #send(): Call {
    const { pool, answer, plan, watchdog, context, promptTokens, stalls, canMove } = this.parts;
    const traceparent = this.#span?.traceparent ?? this.parts.traceparent;
    const { model, cacheKey } = this.parts.variant;
    const start = Object.assign(answer.workerRequest(), { model, traceparent }, cacheKeyToWire(cacheKey), plan.hints);
    const resumedTokens = start.input?.case === "tokens" ? start.input.value.generatedCount : 0;
    const cancel = (reason: StatorError): void => this.#call?.cancel(reason);
    const request = { promptTokens, resumedTokens, stalls, canMove, cancel, received: this.#received };
    this.#report = watchdog.watch(pool, this.peer, request);
    // Any worker can compute the prompt itself, so a request never stays with a prefill worker that has hung.
    this.#prefillReport =
      plan.booking && watchdog.watch(pool, plan.booking.peer, { ...request, canMove: () => true, received: () => 0 });
    this.#call = this.peer.generate(start, context.signal, {
      first: (output) => this.#began(output),
      take: (output) => this.#passAtOnce(output),
      end: (outcome) => this.#close(outcome),
    });
    return this.#call;
  }

  #accept(fromWorker: Output): OutputInit {
    if (fromWorker.finish && this.#hasOutgrown(fromWorker)) fromWorker.finish = undefined;
    const accepted = this.parts.answer.accept(fromWorker);
    if (!Array.isArray(accepted)) return accepted;
    this.#waiting = accepted;
    return accepted.shift()!;
  }

  /** What the client does not take is left in `#waiting`, where the reader finds it in place of `fromWorker`. */
  #passAtOnce(fromWorker: Output): boolean {
    const { context, record } = this.parts;
    if (!context.offer || !this.#hasAccepted) return false;
    try {
      const output = this.#accept(fromWorker);
      if (this.#waiting.length > 0 || output.finish || !context.offer(output)) {
        this.#waiting.unshift(output);
        return false;
      }
      record.output(output);
    } catch (error) {
      this.#call!.cancel(error as Error);
    }
    return true;
  }

  #pass(output: OutputInit): OutputInit {
    const { record, onFirstOutput } = this.parts;
    if (!this.#hasAccepted) {
      this.#hasAccepted = true;
      onFirstOutput();
      // A processor tells the route that it took itself.
      output.route ??= this.#route();
    }
    if (output.finish) {
      this.#isComplete = true;
      this.#close("finished");
    }
    record.output(output);
    return output;
  }

  #began({ cachedTokens }: Output): void {
    const { placement, plan } = this.parts;
    // Some workers do not report their cache hits, which would then pass for a very quick prefill.
    this.#report!.first(Math.max(cachedTokens, placement.overlapTokens));
    placement.prefilled();
    this.parts.place.started();
    plan.booking?.prefilled();
    plan.booking?.release();
    this.#prefillReport?.end("finished");
    this.#endProbation?.();
  }

  /** Each part acts only once. */
  #close(outcome: CallOutcome): void {
    this.#report?.end(outcome);
    this.#prefillReport?.end("cancelled");
    this.parts.plan.booking?.release();
    this.parts.placement.release();
    this.parts.place.started();
    this.#endProbation?.();
  }

  /** Whether the worker ended the answer only because its context is full, and another can go on with it. */
  #hasOutgrown({ tokenIds, finish }: Output): boolean {
    const { answer, fitsElsewhere } = this.parts;
    if (finish?.reason !== FinishReason.LENGTH || answer.tokenCount === 0) return false;
    const tokenCount = answer.tokenCount + tokenIds.length;
    return !canServe(this.peer, { tokenCount }) && fitsElsewhere(tokenCount);
  }

  #route(): OutputInit["route"] {
    const { variant, placement, plan, record } = this.parts;
    const { policy, overlapTokens, cost } = placement;
    const { workerId, rank } = this.peer;
    const [fingerprint, model, prefillWorkerId] = [variant.fingerprint, variant.model, plan.booking?.peer.id];
    return { workerId, rank, fingerprint, model, policy, overlapTokens, cost, prefillWorkerId, ...record.standing };
  }
}

/** Whether an error says that the request, as it stands, cannot be served. */
export function isRefusal(error: unknown): error is StatorError {
  return error instanceof StatorError && (error.code === Code.InvalidArgument || error.code === Code.Unimplemented);
}
