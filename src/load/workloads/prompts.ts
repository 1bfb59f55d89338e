import { z } from "zod";
import { parseWith } from "../../common/parse-with.js";
import { invalid } from "../../common/stator-error.js";
import { randomFrom } from "../random.js";
import { WORDS } from "./words.js";
import type { LoadRequest, Prompt } from "./workload.js";

export const promptFormat = z.enum(["tokens", "text", "chat"]);
const tokenId = z
  .int()
  .min(0)
  .max(2 ** 31 - 1);

export const promptOptions = z.strictObject({
  seed: z.int().min(0).default(0),
  prompt: promptFormat.default("tokens"),
  // Special tokens sit at either end of a vocabulary, and few vocabularies are smaller than 32,000.
  minTokenId: tokenId.default(1000),
  maxTokenId: tokenId.default(29_999),
});
export type PromptStyle = z.output<typeof promptOptions>;

/** A run of random tokens. Passages with the same key begin alike, whatever their lengths. */
export interface Passage {
  key: string;
  length: number;
}

/** Checks a workload's options, and fills in their defaults. */
export function parseSettings<Settings extends PromptStyle>(schema: z.ZodType<Settings>, options: unknown): Settings {
  const settings = parseWith(schema, options, "the workload's options");
  const { minTokenId, maxTokenId } = settings;
  if (maxTokenId > minTokenId) return settings;
  throw invalid("the highest token id", `must be more than the lowest, ${minTokenId}`, maxTokenId);
}

export function tokensOf(passages: readonly Passage[], { seed, minTokenId, maxTokenId }: PromptStyle): number[] {
  const span = maxTokenId - minTokenId + 1;
  const ids: number[] = [];
  for (const { key, length } of passages) {
    const random = randomFrom(seed, key);
    for (let index = 0; index < length; index++) ids.push(minTokenId + Math.floor(random() * span));
  }
  return ids;
}

/** One word stands for one token. */
export function textOf(passages: readonly Passage[], style: PromptStyle): string {
  return tokensOf(passages, { ...style, minTokenId: 0, maxTokenId: WORDS.length - 1 })
    .map((index) => WORDS[index])
    .join(" ");
}

export function requestOf(passages: readonly Passage[], maxTokens: number, style: PromptStyle): LoadRequest {
  const promptTokens = passages.reduce((sum, { length }) => sum + length, 0);
  return { prompt: promptOf(passages, style), promptTokens, maxTokens };
}

function promptOf(passages: readonly Passage[], style: PromptStyle): Prompt {
  if (style.prompt === "tokens") return { format: "tokens", ids: tokensOf(passages, style) };
  const text = textOf(passages, style);
  if (style.prompt === "text") return { format: "text", text };
  return { format: "chat", messages: [{ role: "user", content: text }] };
}
