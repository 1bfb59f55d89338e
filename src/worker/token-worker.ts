import { onAbort } from "../common/abort.js";
import { Code, StatorError } from "../common/stator-error.js";
import { FinishReason, type Start } from "../gen/stator/v1/generate_pb.js";
import { goesAsText } from "../request/chat-media.js";
import type { GenerateHandler, OutputInit, RequestContext } from "../rpc/generate/types.js";
import { failureOf, type Outcome, outcomeOf } from "../telemetry/outcome.js";
import { type RequestStats, RequestTimer } from "../telemetry/request-stats.js";
import { type Span, tracing } from "../telemetry/tracing.js";
import { toEngineRequest } from "./engine-request.js";
import type { LoadedModel } from "./engines/definition.js";
import { RelayWorker } from "./relay-worker.js";
import type { KvTiers } from "./tiers/kv-tiers.js";
import type { KvExchange } from "./transfer/kv-exchange.js";
import type { FetchedPrefix } from "./transfer/kv-receiver.js";

/** Answers Generate from an engine: token ids in, token ids out. A chat with media is relayed, where that is offered. */
export class TokenWorker {
  /** Whether a drain has sent running requests elsewhere, so that their KV will be asked for. */
  handedOver = false;
  /** Requests that have no token yet. They are counted here because the engine's count is a step old. */
  #queued = 0;
  readonly #relay: RelayWorker | undefined;
  /** A server that freezes would hold them for ever, so they end when its engine is given up. */
  readonly #relayed = new Set<AbortController>();

  constructor(
    private readonly model: LoadedModel,
    private readonly exchange: KvExchange | undefined,
    private readonly maxQueue: number,
    private readonly stats: RequestStats,
    private readonly tiers?: KvTiers,
  ) {
    this.#relay = model.relayed && new RelayWorker(model.relayed, maxQueue, stats);
    void model.outage?.begins.then((cause) => {
      for (const call of this.#relayed) call.abort(cause);
    });
  }

  generate(start: Start, context: RequestContext): ReturnType<GenerateHandler> {
    const relay = goesAsText(start, this.model.card) ? this.#relay?.generate : undefined;
    return relay ? this.#passOn(relay, start, context) : this.#generate(start, context);
  }

  async *#passOn(relay: GenerateHandler, start: Start, context: RequestContext): AsyncGenerator<OutputInit> {
    const call = new AbortController();
    this.#relayed.add(call);
    // Not in a `finally`, which a generator never reaches while its reader has stalled.
    onAbort(call.signal, () => this.#relayed.delete(call));
    const stopListening = onAbort(context.signal, () => call.abort(context.signal.reason));
    try {
      yield* relay(start, { ...context, signal: call.signal });
    } finally {
      stopListening();
      this.#relayed.delete(call);
    }
  }

  async *#generate(start: Start, { signal }: RequestContext): AsyncGenerator<OutputInit> {
    const timer = new RequestTimer(this.stats);
    const span = tracing.tracer?.start("generate", start.traceparent);
    let phase: Span | undefined;
    let outcome: Outcome = "cancelled";
    let queued = true;
    let prefix: FetchedPrefix | undefined;
    let releaseRestored: (() => void) | undefined;
    let offload: (() => void) | undefined;
    const leaveQueue = (): void => {
      if (!queued) return;
      queued = false;
      this.#queued--;
      prefix?.release();
      releaseRestored?.();
    };
    this.#queued++;
    try {
      const request = toEngineRequest(start, this.model);
      this.#checkRoom(start);
      timer.promptTokens = request.tokens.length;
      if (!start.prefillWorker) timer.beginPrompt();
      const { tiers } = this;
      const answer: number[] = [];
      // A prompt that is to be scored must be computed here, whole.
      if (tiers && !request.controls?.scoresPrompt) releaseRestored = await tiers.restore(request, signal);
      if ((start.prefixHolder || start.prefillWorker) && !request.controls?.scoresPrompt) {
        phase = span?.child("transfer", { "stator.source": (start.prefillWorker ?? start.prefixHolder)?.instanceId });
        prefix = await this.exchange?.fetch(
          request,
          phase ? { ...start, traceparent: phase.traceparent } : start,
          signal,
        );
        phase?.end();
      }
      phase = span?.child("prefill");
      request.kvTicket = prefix?.ticket?.ticket;
      offload = tiers && (() => tiers.offload(request, answer));
      for await (const output of this.model.engine.generate(request, signal)) {
        const { tokens: tokenIds, scores: logprobs, promptScores: promptLogprobs, cachedTokens = 0, finish } = output;
        const cachedThere = queued ? (prefix?.ticket?.cachedTokens ?? 0) : 0;
        if (offload) answer.push(...tokenIds);
        if (queued) {
          // The prompt's blocks are sure to be there only while the request runs.
          if (!finish) offload?.();
          phase?.end();
          phase = finish ? undefined : span?.child("decode");
        }
        leaveQueue();
        const reason = finish === "length" ? FinishReason.LENGTH : FinishReason.STOP;
        // What a prefill worker has just computed was no cache hit.
        const hits = Math.max(cachedTokens - (prefix?.computedTokens ?? 0), cachedThere);
        timer.output(tokenIds.length, hits);
        if (finish) outcome = "ok";
        yield {
          tokenIds,
          logprobs,
          promptLogprobs,
          cachedTokens: hits,
          finish: finish && { reason },
        };
      }
    } catch (error) {
      outcome = outcomeOf(error);
      throw error;
    } finally {
      this.handedOver ||= !queued && signal.reason?.code === Code.Unavailable;
      offload?.();
      leaveQueue();
      timer.end(outcome);
      phase?.end();
      span?.set({ "stator.cached_tokens": timer.cachedTokens, "gen_ai.usage.output_tokens": timer.outputTokens });
      span?.end(failureOf(outcome));
    }
  }

  #checkRoom({ input }: Start): void {
    // An answer that is half sent has nowhere else to go, so it may overfill the queue.
    const limit = input.case === "tokens" && input.value.generatedCount > 0 ? 2 * this.maxQueue : this.maxQueue;
    if (this.#queued > limit) {
      throw new StatorError(Code.ResourceExhausted, `the worker's queue is at its limit of ${this.maxQueue} requests`);
    }
  }
}
