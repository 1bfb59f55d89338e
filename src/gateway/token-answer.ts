import { invalid } from "../common/stator-error.js";
import { FinishReason, type Output, type Start } from "../gen/stator/v1/generate_pb.js";
import { type MediaSpan, spansToWire } from "../kv/media-span.js";
import {
  checkPromptLength,
  checkTokenIds,
  resolveSampling,
  resolveStopTokens,
  type SamplingSettings,
} from "../model/request-rules.js";
import type { OutputInit, StartInit } from "../rpc/generate-types.js";
import type { EncodedPrompt, TokenModel } from "../text/prompt-encoder.js";
import { StopMatcher } from "../text/stop-matcher.js";
import type { Detokenizer } from "../text/text-model.js";
import type { Answer } from "./answer.js";

/**
 * An answer from workers that see only tokens. The gateway decides the end itself, token by token, so the result is
 * the same however the tokens were batched and whichever workers made them.
 */
export class TokenAnswer implements Answer {
  readonly resumable = true;
  readonly tokens: number[];
  readonly media: readonly MediaSpan[];
  readonly pinnedWorkerId: string;
  started = false;
  readonly #promptLength: number;
  readonly #maxLength: number;
  readonly #sampling: SamplingSettings;
  readonly #stopTokenIds: number[];
  readonly #detokenizer: Detokenizer;
  readonly #stops: StopMatcher;
  #cachedTokens = 0;

  constructor(
    private readonly start: Start,
    { tokens, media }: EncodedPrompt,
    { card, contextLength, text }: TokenModel,
  ) {
    checkTokenIds("stop_token_ids", start.stopTokenIds, text.vocabSize);
    checkTokenIds("resume.token_ids", start.resume?.tokenIds ?? [], text.vocabSize);
    checkPromptLength(start.input.case === "chat" ? "messages" : "prompt", tokens.length, contextLength);
    this.tokens = tokens;
    this.media = media;
    this.pinnedWorkerId = start.resume ? "" : start.workerId;
    this.#promptLength = tokens.length;
    this.#maxLength = Math.min(tokens.length + (start.maxTokens ?? contextLength), contextLength);
    this.#sampling = resolveSampling(start, card);
    this.#stopTokenIds = resolveStopTokens(start, card);
    this.#detokenizer = text.createDetokenizer(start.input.case === "chat" ? [] : tokens);
    this.#stops = new StopMatcher(start.stop);
    if (!start.resume) return;
    // Text is a function of the tokens, so a replay restores the half characters and half stop strings held back.
    this.started = true;
    this.#cachedTokens = start.resume.cachedTokens;
    if (this.#consume(start.resume.tokenIds, undefined).finish) {
      throw invalid("resume.token_ids", "must be an answer that has not ended", start.resume.tokenIds);
    }
  }

  workerRequest(): StartInit {
    const { tokens } = this;
    return {
      model: this.start.model,
      input: {
        case: "tokens",
        value: {
          ids: [...tokens],
          generatedCount: tokens.length - this.#promptLength,
          embeddings: spansToWire(this.media),
        },
      },
      maxTokens: this.#maxLength - tokens.length,
      sampling: this.#sampling,
      stopTokenIds: this.start.stopTokenIds,
      ignoreEos: this.start.ignoreEos,
      cacheSalt: this.start.cacheSalt,
    };
  }

  accept({ tokenIds, finish, cachedTokens }: Output): OutputInit {
    const first = !this.started;
    this.started = true;
    if (first) this.#cachedTokens = Math.min(cachedTokens, this.#promptLength);
    const output = this.#consume(tokenIds, finish && (finish.reason || FinishReason.STOP));
    if (first) output.cachedTokens = this.#cachedTokens;
    return output;
  }

  #consume(tokenIds: readonly number[], workerReason: FinishReason | undefined): OutputInit {
    const before = this.tokens.length;
    let text = "";
    let reason: FinishReason | undefined;
    for (let index = 0; index < tokenIds.length && reason === undefined; index++) {
      const token = tokenIds[index]!;
      const isStopToken = this.#stopTokenIds.includes(token);
      this.tokens.push(token);
      if (!isStopToken) text += this.#stops.push(this.#detokenizer.push(token));
      if (isStopToken || this.#stops.matched !== undefined) reason = FinishReason.STOP;
      else if (this.tokens.length >= this.#maxLength) reason = FinishReason.LENGTH;
    }
    reason ??= workerReason;
    const taken = this.tokens.slice(before);
    if (reason === undefined) return { tokenIds: taken, text };

    const usage = {
      promptTokens: this.#promptLength,
      completionTokens: this.tokens.length - this.#promptLength,
      cachedTokens: this.#cachedTokens,
    };
    const finish = { reason, stopString: this.#stops.matched ?? "", usage };
    return { tokenIds: taken, text: text + this.#stops.flush(), finish };
  }
}
