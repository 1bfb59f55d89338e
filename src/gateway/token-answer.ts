import { create, equals } from "@bufbuild/protobuf";
import { invalid } from "../common/stator-error.js";
import {
  type Constraint,
  ConstraintSchema,
  FinishReason,
  type Output,
  type Sampling,
  SamplingSchema,
  type Start,
  type TokenScore,
} from "../gen/stator/v1/generate_pb.js";
import type { RequestCounts } from "../gen/stator/v1/model_card_pb.js";
import { cacheKeyFromWire, cacheKeyToWire } from "../kv/cache-key.js";
import { type MediaSpan, spansToWire } from "../kv/media-span.js";
import type { EncodedPrompt } from "../prompt/prompt-encoder.js";
import type { TextModel, TokenModel } from "../prompt/text-model.js";
import { continuedTextOf } from "../request/chat-media.js";
import { type Need, needsOf, needsToContinue } from "../request/features.js";
import { checkPromptLength, checkTokenIds, promptFieldOf, resolveStopTokens } from "../request/request-rules.js";
import { checkBiasedTokens, resolveAdjustments, resolveSampling } from "../request/sampling-rules.js";
import { countsOf } from "../request/worker-limits.js";
import type { OutputInit, StartInit } from "../rpc/generate/types.js";
import type { Answer } from "./answer.js";
import { AnswerText } from "./answer-text.js";
import { spellScores } from "./token-scores.js";

/**
 * An answer from workers that see only tokens. The gateway decides the end itself, token by token, so the result is
 * the same however the tokens were batched and whichever workers made them.
 */
export class TokenAnswer implements Answer {
  readonly resumable = true;
  readonly media: readonly MediaSpan[];
  readonly counts: RequestCounts;
  #started = false;
  readonly #model: TextModel;
  readonly #prompt: readonly number[];
  readonly #generated: number[] = [];
  readonly #maxTokens: number;
  readonly #sampling: Sampling;
  #constraint: Constraint | undefined;
  readonly #looserConstraint: EncodedPrompt["looserConstraint"];
  #loosenings = 0;
  readonly #stopTokenIds: number[];
  readonly #text: AnswerText;
  #cachedTokens = 0;

  constructor(
    private readonly start: Start,
    { tokens, media, constraint = start.constraint, looserConstraint, newParser }: EncodedPrompt,
    { card, contextLength, text }: TokenModel,
  ) {
    checkTokenIds("stop_token_ids", start.stopTokenIds, text.vocabSize);
    checkTokenIds("resume.token_ids", start.resume?.tokenIds ?? [], text.vocabSize);
    checkBiasedTokens(start, text.vocabSize);
    checkPromptLength(promptFieldOf(start), tokens.length, contextLength);
    this.media = media;
    this.counts = countsOf(start, card);
    this.#model = text;
    this.#prompt = tokens;
    this.#maxTokens = Math.min(start.maxTokens ?? contextLength, contextLength - tokens.length);
    this.#sampling = create(SamplingSchema, { ...resolveSampling(start, card), ...resolveAdjustments(start, card) });
    this.#constraint = constraint;
    this.#looserConstraint = looserConstraint;
    this.#stopTokenIds = resolveStopTokens(start, card);
    this.#text = new AnswerText(
      start,
      text.createDetokenizer(start.input.case === "chat" && !continuedTextOf(start.input.value) ? [] : tokens),
      newParser?.(),
    );
    if (!start.resume) return;
    // Text is a function of the tokens, so a replay restores the half characters, stop strings and calls held back.
    this.#started = true;
    this.#cachedTokens = start.resume.cachedTokens;
    if (this.#consume(start.resume.tokenIds, undefined).finish) {
      throw invalid("resume.token_ids", "must be an answer that has not ended", start.resume.tokenIds);
    }
  }

  needsAt(tokenCount: number): Need[] {
    const asked = { ...this.start, sampling: this.#sampling };
    const needs = needsOf(asked, this.#constraint);
    return tokenCount > this.#prompt.length ? [...needs, ...needsToContinue(asked, this.#constraint)] : needs;
  }

  get tokenCount(): number {
    return this.#prompt.length + this.#generated.length;
  }

  get tokens(): readonly number[] {
    return this.#generated.length === 0 ? this.#prompt : this.#prompt.concat(this.#generated);
  }

  workerRequest(): StartInit {
    const { tokens, start } = this;
    const generatedCount = this.#generated.length;
    // To score a prompt and generate nothing, a worker still makes one token, which is dropped.
    const maxTokens = Math.max(this.#maxTokens - generatedCount, 1);
    return {
      model: start.model,
      input: {
        case: "tokens",
        value: { ids: tokens as number[], generatedCount, embeddings: spansToWire(this.media) },
      },
      maxTokens,
      minTokens: Math.min(Math.max(start.minTokens - generatedCount, 0), maxTokens),
      sampling: this.#sampling,
      constraint: this.#constraint,
      logprobs: start.logprobs,
      echo: start.echo && start.logprobs !== undefined && !this.#started,
      stopTokenIds: start.stopTokenIds,
      ignoreEos: start.ignoreEos,
      ...cacheKeyToWire(cacheKeyFromWire(start)),
    };
  }

  loosen(): boolean {
    for (;;) {
      const next = this.#looserConstraint?.(this.#loosenings++);
      if (!next) return false;
      if (equals(ConstraintSchema, next, this.#constraint!)) continue;
      this.#constraint = next;
      return true;
    }
  }

  accept({ tokenIds, finish, cachedTokens, logprobs, promptLogprobs }: Output): OutputInit {
    const first = !this.#started;
    this.#started = true;
    if (first) this.#cachedTokens = Math.min(cachedTokens, this.#prompt.length);
    const output = this.#consume(tokenIds, finish && (finish.reason || FinishReason.STOP));
    if (logprobs.length > 0) {
      // Evaluation harnesses find the end of an echoed prompt by counting back from the last score.
      const isShown = ({ tokenId }: TokenScore): boolean => this.start.echo || !this.#stopTokenIds.includes(tokenId);
      output.logprobs = spellScores(logprobs.slice(0, output.tokenIds!.length).filter(isShown), this.#model);
    }
    if (first) output.cachedTokens = this.#cachedTokens;
    if (first) output.promptTokens = this.#prompt.length;
    if (first && this.start.echo) {
      output.promptText = this.#promptText();
      output.promptLogprobs = spellScores(promptLogprobs, this.#model);
    }
    return output;
  }

  #consume(tokenIds: readonly number[], workerReason: FinishReason | undefined): OutputInit {
    const text = this.#text;
    const generated = this.#generated;
    const before = generated.length;
    let reason = before >= this.#maxTokens ? FinishReason.LENGTH : undefined;
    for (let index = 0; index < tokenIds.length && reason === undefined; index++) {
      const token = tokenIds[index]!;
      const isStopToken = this.#stopTokenIds.includes(token);
      generated.push(token);
      if (!isStopToken) text.push(token);
      if (isStopToken || text.hasEnded) reason = FinishReason.STOP;
      else if (generated.length >= this.#maxTokens) reason = FinishReason.LENGTH;
    }
    reason ??= workerReason;
    if (reason !== undefined) text.end(reason === FinishReason.LENGTH);
    const output = text.take();
    output.tokenIds = generated.slice(before);
    if (reason === undefined) return output;

    output.finish = {
      reason: reason === FinishReason.STOP && text.hasCallsToRun ? FinishReason.TOOL_CALLS : reason,
      stopString: text.stopString ?? "",
      usage: {
        promptTokens: this.#prompt.length,
        completionTokens: this.#generated.length,
        cachedTokens: this.#cachedTokens,
      },
    };
    return output;
  }

  #promptText(): string {
    const { input } = this.start;
    if (input.case === "text") return input.value;
    const detokenizer = this.#model.createDetokenizer([]);
    return this.#prompt.reduce((text, token) => text + detokenizer.push(token), "");
  }
}
