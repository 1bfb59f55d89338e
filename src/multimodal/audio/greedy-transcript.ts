import { argmax } from "../../engine/sampling/sampler.js";
import type { TranscriptionRules } from "./transcription-rules.js";

/** Appends a token to a decoder's sequence, and gives the logits of the next. The caller may overwrite them. */
export type DecoderStep = (token: number) => Promise<Float32Array>;

export interface Hints {
  /** One of the rules' codes. Without it, the likeliest is taken. */
  language?: string | undefined;
  /** Tokens to read as what came before the sound, with their marker. */
  context?: readonly number[];
}

/**
 * The text tokens of the likeliest transcript. With its prompt it is at most `contextLength` tokens long.
 * `begin` starts an empty sequence.
 */
export async function greedyTranscript(
  begin: () => Promise<DecoderStep>,
  rules: TranscriptionRules,
  contextLength: number,
  { language: given, context = [] }: Hints = {},
): Promise<{ tokenIds: number[]; language: string }> {
  const { languages } = rules;
  let step = await begin();
  let logits = await step(rules.start);
  const [likeliest = "en"] = Object.keys(languages).sort((a, b) => logits[languages[b]!]! - logits[languages[a]!]!);
  const language = given || likeliest;
  const prompt = [...context, rules.start, ...(language in languages ? [languages[language]!] : []), ...rules.task];
  // The language is told from the sound alone, so a context needs a sequence of its own.
  if (context.length > 0) step = await begin();
  for (const token of prompt.slice(context.length > 0 ? 0 : 1)) logits = await step(token);

  const tokens: number[] = [];
  suppress(logits, rules.suppressedFirst);
  while (prompt.length + tokens.length < contextLength) {
    suppress(logits, rules.suppressed);
    const token = argmax(logits);
    if (token === rules.end) break;
    tokens.push(token);
    logits = await step(token);
  }
  return { tokenIds: tokens.filter((token) => token < rules.end), language };
}

function suppress(logits: Float32Array, tokens: readonly number[]): void {
  for (const token of tokens) logits[token] = Number.NEGATIVE_INFINITY;
}
