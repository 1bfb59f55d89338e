import { z } from "zod";
import type { AddedTokenSpec } from "./tokenizer-config.js";

/** Those of Qwen and Llama 3. No match of either runs from a word over the space after it. */
const KNOWN_PATTERNS = ["\\p{N}", "\\p{N}{1,3}"].map(
  (digits) =>
    String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
);

const byteLevel = (usesRegex: boolean): z.ZodType =>
  z.object({ type: z.literal("ByteLevel"), add_prefix_space: z.literal(false), use_regex: z.literal(usesRegex) });
const split = z.object({
  type: z.literal("Split"),
  pattern: z.object({ Regex: z.enum(KNOWN_PATTERNS) }),
  behavior: z.literal("Isolated"),
  invert: z.literal(false),
});
const sequence = (first: z.ZodType, second: z.ZodType): z.ZodType =>
  z.object({ type: z.literal("Sequence"), pretokenizers: z.tuple([first, second]) });

const wordwise = z.object({
  normalizer: z.object({ type: z.literal("NFC") }).nullable(),
  pre_tokenizer: z.union([
    byteLevel(true),
    sequence(z.object({ type: z.literal("Digits") }), byteLevel(true)),
    sequence(split, byteLevel(false)),
  ]),
  model: z.object({ type: z.literal("BPE"), dropout: z.null(), unk_token: z.null() }),
});

/** Whether this tokenizer.json always cuts at a space that follows a word, and gives tokens that spell their text. */
export function cutsAtSpaces(spec: unknown, addedTokens: readonly AddedTokenSpec[]): boolean {
  const isPlain = ({ content, lstrip, rstrip, single_word }: AddedTokenSpec): boolean =>
    !(content.includes(" ") || lstrip || rstrip || single_word);
  return addedTokens.every(isPlain) && wordwise.safeParse(spec).success;
}

/** Where the word that begins at `start` ends: at the next space that surely follows no other white space. */
export function endOfWord(text: string, start: number): number {
  for (let end = text.indexOf(" ", start + 1); end >= 0; end = text.indexOf(" ", end + 1)) {
    const before = text.charCodeAt(end - 1);
    if ((before > 0x20 && before < 0x7f) || (before > 0xa0 && before < 0x1680) || before > 0x3000) return end;
  }
  return text.length;
}
