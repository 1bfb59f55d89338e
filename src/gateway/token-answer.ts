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
import { OutputBatch } from "./output-batch.js";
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
  #needs: Need[];
  readonly #stopTokenIds: number[];
  readonly #text: AnswerText;
  readonly #batch = new OutputBatch();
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
    this.#needs = needsOf(start, constraint, this.#sampling);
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
    if (this.#consume(start.resume.tokenIds, undefined)) {
      throw invalid("resume.token_ids", "must be an answer that has not ended", start.resume.tokenIds);
    }
    // The client has these.
    this.#batch.take(undefined);
  }

  needsAt(tokenCount: number): readonly Need[] {
    const needs = this.#needs;
    const isBegun = tokenCount > this.#prompt.length;
    return isBegun ? [...needs, ...needsToContinue({ sampling: this.#sampling }, this.#constraint)] : needs;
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
      priority: start.priority,
      tenant: start.tenant,
    };
  }

  loosen(): boolean {
    for (;;) {
      const next = this.#looserConstraint?.(this.#loosenings++);
      if (!next) return false;
      if (equals(ConstraintSchema, next, this.#constraint!)) continue;
      this.#constraint = next;
      this.#needs = needsOf(this.start, next, this.#sampling);
      return true;
    }
  }

  accept({ tokenIds, finish, cachedTokens, logprobs, promptLogprobs }: Output): OutputInit | OutputInit[] {
    const isFirst = !this.#started;
    this.#started = true;
    if (isFirst) this.#cachedTokens = Math.min(cachedTokens, this.#prompt.length);
    const outputs = this.#batch.take(this.#consume(tokenIds, finish && (finish.reason || FinishReason.STOP)));
    if (logprobs.length > 0) this.#score(Array.isArray(outputs) ? outputs : [outputs], logprobs);
    if (!isFirst) return outputs;
    const first = Array.isArray(outputs) ? outputs[0]! : outputs;
    first.cachedTokens = this.#cachedTokens;
    first.promptTokens = this.#prompt.length;
    if (this.start.echo) {
      first.promptText = this.#promptText();
      first.promptLogprobs = spellScores(promptLogprobs, this.#model);
    }
    return outputs;
  }

  /** Adds to the batch. Gives the finish, if the answer has ended. */
  #consume(tokenIds: readonly number[], workerReason: FinishReason | undefined): OutputInit["finish"] {
    const text = this.#text;
    const generated = this.#generated;
    if (generated.length >= this.#maxTokens) return this.#finish(FinishReason.LENGTH);
    for (const token of tokenIds) {
      const isStopToken = this.#stopTokenIds.includes(token);
      generated.push(token);
      if (!isStopToken) text.push(token);
      if (isStopToken || text.hasEnded) return this.#finish(FinishReason.STOP, token);
      if (generated.length >= this.#maxTokens) return this.#finish(FinishReason.LENGTH, token);
      this.#batch.add(text.take(), token);
    }
    return workerReason === undefined ? undefined : this.#finish(workerReason);
  }

  #finish(reason: FinishReason, lastToken?: number): OutputInit["finish"] {
    const text = this.#text;
    text.end(reason === FinishReason.LENGTH);
    this.#batch.addLast(text.takeAll(), lastToken);
    return {
      reason: reason === FinishReason.STOP && text.hasCallsToRun ? FinishReason.TOOL_CALLS : reason,
      stopString: text.stopString ?? "",
      usage: {
        promptTokens: this.#prompt.length,
        completionTokens: this.#generated.length,
        cachedTokens: this.#cachedTokens,
      },
    };
  }

  #score(outputs: readonly OutputInit[], scores: readonly TokenScore[]): void {
    // Evaluation harnesses find the end of an echoed prompt by counting back from the last score.
    const isShown = ({ tokenId }: TokenScore): boolean => this.start.echo || !this.#stopTokenIds.includes(tokenId);
    let from = 0;
    for (const output of outputs) {
      const to = from + output.tokenIds!.length;
      output.logprobs = spellScores(scores.slice(from, to).filter(isShown), this.#model);
      from = to;
    }
  }

  #promptText(): string {
    const { input } = this.start;
    if (input.case === "text") return input.value;
    const detokenizer = this.#model.createDetokenizer([]);
    return this.#prompt.reduce((text, token) => text + detokenizer.push(token), "");
  }
}
