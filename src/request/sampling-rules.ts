import { randomInt } from "node:crypto";
import { invalid } from "../common/stator-error.js";
import type { Sampling, Start } from "../gen/stator/v1/generate_pb.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { checkCount, MAX_BIASED_TOKENS } from "./request-limits.js";

/** Validated sampling settings, with every default filled in. */
export interface SamplingSettings {
  /** 0 is greedy. */
  temperature: number;
  /** 0 keeps every token. */
  topK: number;
  topP: number;
  minP: number;
  seed: bigint;
}

/** What changes logits before they are sampled, with every default filled in. */
export interface LogitAdjustments {
  presencePenalty: number;
  frequencyPenalty: number;
  repetitionPenalty: number;
  logitBias: Record<number, number>;
}

type Range = readonly [least: number, most: number];

export const SAMPLING_RANGES = {
  temperature: [0, 2],
  top_p: [0, 1],
  min_p: [0, 1],
  presence_penalty: [-2, 2],
  frequency_penalty: [-2, 2],
  repetition_penalty: [0.01, 10],
} as const;
const BIAS_RANGE = [-100, 100] as const;

export function checkSampling(sampling: Sampling | undefined): void {
  if (!sampling) return;
  checkRange("temperature", sampling.temperature, SAMPLING_RANGES.temperature);
  checkRange("top_p", sampling.topP, SAMPLING_RANGES.top_p);
  checkRange("min_p", sampling.minP, SAMPLING_RANGES.min_p);
  checkRange("presence_penalty", sampling.presencePenalty, SAMPLING_RANGES.presence_penalty);
  checkRange("frequency_penalty", sampling.frequencyPenalty, SAMPLING_RANGES.frequency_penalty);
  checkRange("repetition_penalty", sampling.repetitionPenalty, SAMPLING_RANGES.repetition_penalty);
}

export function checkLogitBias(sampling: Sampling): void {
  const biased = Object.keys(sampling.logitBias);
  checkCount("logit_bias", biased.length, MAX_BIASED_TOKENS, "tokens");
  for (const id of biased) checkRange(`logit_bias[${id}]`, sampling.logitBias[Number(id)], BIAS_RANGE);
}

function checkRange(field: string, value: number | undefined, [least, most]: Range): void {
  if (value !== undefined && !(value >= least && value <= most))
    throw invalid(field, `must be from ${least} to ${most}`, value);
}

export function checkBiasedTokens({ sampling }: Start, vocabSize: number): void {
  const outside = Object.keys(sampling?.logitBias ?? {})
    .map(Number)
    .find((id) => id >= vocabSize);
  if (outside !== undefined)
    throw invalid("logit_bias", `must have keys below the vocabulary size of ${vocabSize}`, outside);
}

export function resolveSampling({ sampling }: Start, { samplingDefaults: defaults }: ModelCard): SamplingSettings {
  return {
    temperature: sampling?.temperature ?? defaults?.temperature ?? 1,
    topK: sampling?.topK ?? defaults?.topK ?? 0,
    topP: sampling?.topP ?? defaults?.topP ?? 1,
    minP: sampling?.minP ?? defaults?.minP ?? 0,
    seed: sampling?.seed ?? randomSeed(),
  };
}

export function resolveAdjustments({ sampling }: Start, { samplingDefaults: defaults }: ModelCard): LogitAdjustments {
  return {
    presencePenalty: sampling?.presencePenalty ?? defaults?.presencePenalty ?? 0,
    frequencyPenalty: sampling?.frequencyPenalty ?? defaults?.frequencyPenalty ?? 0,
    repetitionPenalty: sampling?.repetitionPenalty ?? defaults?.repetitionPenalty ?? 1,
    logitBias: sampling?.logitBias ?? {},
  };
}

export function randomSeed(): bigint {
  return BigInt(randomInt(2 ** 48 - 1));
}
