import { StopMatcher } from "../answer/stop-matcher.js";
import { Code, invalid, StatorError, unsupported } from "../common/stator-error.js";
import { FinishReason, type Output, type Start } from "../gen/stator/v1/generate_pb.js";
import { type Need, textNeedsOf } from "../request/features.js";
import type { OutputInit, StartInit } from "../rpc/generate/types.js";
import type { Answer } from "./answer.js";

/**
 * An answer from a worker that takes the client's chat or text as it is. The gateway still applies the stop strings
 * and max_tokens, counting an output as a token, so that the simplest worker is a correct one.
 */
export class TextAnswer implements Answer {
  readonly tokens = [];
  readonly tokenCount = 0;
  readonly media = [];
  #started = false;
  readonly #stops: StopMatcher;
  #completionTokens = 0;

  constructor(private readonly start: Start) {
    if (start.input.case === "tokens") throw invalid("prompt", "must be text for this model", start.input.value.ids);
    if (start.resume) throw new StatorError(Code.Unimplemented, "this model cannot resume", { field: "resume" });
    if (start.omitSpecialTokens) throw unsupported("omit_special_tokens", true);
    this.#stops = new StopMatcher(start.stop);
  }

  needsAt(): Need[] {
    return textNeedsOf(this.start);
  }

  /** Text cannot be turned back into the worker's state. */
  get resumable(): boolean {
    return !this.#started;
  }

  workerRequest(): StartInit {
    // The pin was for this gateway, and a client must not choose whom a worker dials.
    return { ...this.start, workerId: "", prefixHolder: undefined, prefillWorker: undefined };
  }

  /** Reasoning and calls end a run of text, so what was held back as the start of a stop string goes before them. */
  accept(output: Output): OutputInit | OutputInit[] {
    const held = output.reasoning && this.#stops.flush();
    // An output that has no list of ids is counted as a token.
    return held ? [{ text: held, tokenIds: [] }, this.#accept(output)] : this.#accept(output);
  }

  #accept(output: Output): OutputInit {
    const { text, tokenIds, finish, cachedTokens, reasoning, toolCalls, logprobs, promptLogprobs, promptText } = output;
    this.#started = true;
    this.#completionTokens += tokenIds.length || (text || reasoning || toolCalls.length > 0 ? 1 : 0);
    const safeText =
      this.#completionTokens > this.start.minTokens || this.start.minTokens === 0 ? this.#stops.push(text) : text;
    const { matched } = this.#stops;
    const calls = matched === undefined ? toolCalls : [];
    const passed = { cachedTokens, reasoning, toolCalls: calls, logprobs, promptLogprobs, promptText };
    const atLimit = this.#completionTokens >= (this.start.maxTokens ?? Number.POSITIVE_INFINITY);
    if (!finish && matched === undefined && !atLimit)
      return { ...passed, text: calls.length > 0 ? safeText + this.#stops.flush() : safeText };

    const reason =
      matched !== undefined ? FinishReason.STOP : finish ? finish.reason || FinishReason.STOP : FinishReason.LENGTH;
    const usage = finish?.usage ?? { completionTokens: this.#completionTokens };
    const stopString = matched ?? finish?.stopString ?? "";
    return { ...passed, text: safeText + this.#stops.flush(), finish: { reason, stopString, usage } };
  }
}
