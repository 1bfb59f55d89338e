import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import type { EngineRequest, LoadedAdapter, RequestControls } from "../engine/engine.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { cacheKeyFromWire } from "../kv/cache-key.js";
import { spansFromWire } from "../kv/media-span.js";
import { needsOf, needsToContinue, refusalOf, unmetNeed } from "../request/features.js";
import { flowOf } from "../request/flow.js";
import { checkPromptLength, checkStart, checkTokenIds, resolveStopTokens } from "../request/request-rules.js";
import { checkBiasedTokens, resolveAdjustments, resolveSampling } from "../request/sampling-rules.js";
import { countsOf, isWithinLimits, pastLimit } from "../request/worker-limits.js";
import type { LoadedModel } from "./engines/definition.js";

/** Validates a Start that has come to a worker's port, and fills in the model's defaults. */
export function toEngineRequest(start: Start, model: LoadedModel): EngineRequest {
  const { card, vocabSize, embeddingSize, isExact } = model;
  checkStart(start);
  if (start.input.case !== "tokens") {
    throw invalid("input", "must be tokens on a worker's port; a gateway takes chat and text", start.input.case);
  }
  if (start.stop.length > 0)
    throw invalid("stop", "must be empty on a worker's port; a gateway applies it", start.stop);
  if (start.resume) throw invalid("resume", "is for gateways; put the answer so far in tokens", start.resume.tokenIds);
  const adapter = adapterOf(start, model);
  if (start.maxTokens === 0) throw invalid("max_tokens", "must be at least 1 on a worker's port", 0);
  const { ids, generatedCount, embeddings } = start.input.value;
  checkTokenIds("prompt", ids, vocabSize);
  checkPromptLength("prompt", ids.length, card.contextLength);
  checkBiasedTokens(start, vocabSize);
  if (generatedCount >= ids.length)
    throw invalid("generated_count", `must be below the number of ids, ${ids.length}`, generatedCount);
  return {
    tokens: ids,
    answerStart: isExact ? ids.length - generatedCount : undefined,
    media: spansFromWire(embeddings, embeddingSize),
    maxTokens: Math.min(start.maxTokens ?? Infinity, card.contextLength - ids.length),
    sampling: resolveSampling(start, card),
    stopTokenIds: resolveStopTokens(start, card),
    cacheKey: cacheKeyFromWire({ ...start, adapterDigest: adapter?.digest ?? "" }),
    adapter: adapter?.weights,
    flow: flowOf(start),
    controls: controlsOf(start, card, generatedCount),
  };
}

function adapterOf(start: Start, { card, adapters }: LoadedModel): LoadedAdapter | undefined {
  const adapter = adapters?.find(start);
  if (adapter) return adapter;
  if (start.adapterDigest)
    throw new StatorError(Code.Unavailable, `this worker has no adapter with the digest ${quote(start.adapterDigest)}`);
  if (!start.model || start.model === card.name) return undefined;
  const names = [card, ...(adapters?.entries ?? [])].map(({ name }) => name);
  throw invalid("model", `must be ${names.join(" or ")}`, start.model);
}

function controlsOf(start: Start, card: ModelCard, generatedCount: number): RequestControls | undefined {
  const { minTokens, logprobs, echo, constraint } = start;
  const needs = [...needsOf(start, constraint), ...(generatedCount > 0 ? needsToContinue(start, constraint) : [])];
  const unmet = unmetNeed(card, needs);
  if (unmet) throw refusalOf(unmet, card);
  const counts = countsOf(start, card);
  if (!isWithinLimits(card, counts)) throw pastLimit(card, counts);
  const adjustments = resolveAdjustments(start, card);
  const { presencePenalty, frequencyPenalty, repetitionPenalty } = adjustments;
  if (needs.length === 0 && !presencePenalty && !frequencyPenalty && repetitionPenalty === 1) return undefined;
  return {
    ...adjustments,
    generatedCount,
    minTokens,
    logprobs,
    scoresPrompt: echo && logprobs !== undefined,
    constraint,
  };
}
