import { argmax } from "../../engine/sampling/sampler.js";
import type { TranscriptionRules } from "./transcription-rules.js";

/** Appends a token to a decoder's sequence, and gives the logits of the next. The caller may overwrite them. */
export type DecoderStep = (token: number) => Promise<Float32Array>;

/** The text tokens of the likeliest transcript. With its prompt it is at most `contextLength` tokens long. */
export async function greedyTranscript(
  step: DecoderStep,
  rules: TranscriptionRules,
  contextLength: number,
): Promise<number[]> {
  let logits = await step(rules.start);
  const language = rules.languages.toSorted((a, b) => logits[b]! - logits[a]!).slice(0, 1);
  const prompt = [rules.start, ...language, ...rules.task];
  for (const token of prompt.slice(1)) logits = await step(token);

  const tokens: number[] = [];
  suppress(logits, rules.suppressedFirst);
  while (prompt.length + tokens.length < contextLength) {
    suppress(logits, rules.suppressed);
    const token = argmax(logits);
    if (token === rules.end) break;
    tokens.push(token);
    logits = await step(token);
  }
  return tokens.filter((token) => token < rules.end);
}

function suppress(logits: Float32Array, tokens: readonly number[]): void {
  for (const token of tokens) logits[token] = Number.NEGATIVE_INFINITY;
}
