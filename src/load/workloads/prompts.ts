import { z } from "zod";
import { parseWith } from "../../common/parse-with.js";
import { invalid } from "../../common/stator-error.js";
import { randomFrom } from "../random.js";
import { WORDS } from "./words.js";
import type { LoadRequest, Prompt, Reply } from "./workload.js";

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
function textOf(passages: readonly Passage[], style: PromptStyle): string {
  return tokensOf(passages, { ...style, minTokenId: 0, maxTokenId: WORDS.length - 1 })
    .map((index) => WORDS[index])
    .join(" ");
}

export function requestOf(passages: readonly Passage[], maxTokens: number, style: PromptStyle): LoadRequest {
  const promptTokens = passages.reduce((sum, { length }) => sum + length, 0);
  return { prompt: withPassages(emptyPrompt(style.prompt), "user", passages, style), promptTokens, maxTokens };
}

/** Gives a new prompt that goes on from `prompt` with these passages. Empty ones add nothing. */
export function withPassages(prompt: Prompt, role: string, passages: readonly Passage[], style: PromptStyle): Prompt {
  if (passages.every(({ length }) => length === 0)) return prompt;
  if (prompt.format === "tokens") return { ...prompt, ids: prompt.ids.concat(tokensOf(passages, style)) };
  const content = textOf(passages, style);
  if (prompt.format === "text") return { ...prompt, text: prompt.text ? `${prompt.text} ${content}` : content };
  return { ...prompt, messages: [...prompt.messages, { role, content }] };
}

export function withReply(prompt: Prompt, { text, tokenIds }: Reply): Prompt {
  if (prompt.format === "tokens") return { ...prompt, ids: prompt.ids.concat(tokenIds) };
  if (prompt.format === "text") return { ...prompt, text: prompt.text + text };
  return { ...prompt, messages: [...prompt.messages, { role: "assistant", content: text }] };
}

export function emptyPrompt(format: Prompt["format"]): Prompt {
  if (format === "tokens") return { format, ids: [] };
  return format === "text" ? { format, text: "" } : { format, messages: [] };
}
