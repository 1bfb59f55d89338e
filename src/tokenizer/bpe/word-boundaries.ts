import { z } from "zod";
import type { AddedTokenSpec } from "../tokenizer-config.js";

/** Those of Qwen and Llama 3. No match of either runs from a word over the space after it. */
const KNOWN_PATTERNS = ["\\p{N}", "\\p{N}{1,3}"].map(
  (digits) =>
    String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
);

/** How those begin, for an engine that has no `(?i:)`. */
const CONTRACTIONS = "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])";
/** What a ByteLevel step cuts by when it has no pattern of its own. */
const GPT2_PATTERN = /'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+/uy;

const byteLevel = (usesRegex: boolean): z.ZodType =>
  z.object({ type: z.literal("ByteLevel"), add_prefix_space: z.literal(false), use_regex: z.literal(usesRegex) });
const digits = z
  .object({ type: z.literal("Digits"), individual_digits: z.boolean() })
  .transform(({ individual_digits }) => [individual_digits ? /\p{N}|\P{N}+/uy : /\p{N}+|\P{N}+/uy, GPT2_PATTERN]);
const split = z
  .object({
    type: z.literal("Split"),
    pattern: z.object({ Regex: z.enum(KNOWN_PATTERNS) }),
    behavior: z.literal("Isolated"),
    invert: z.literal(false),
  })
  .transform(({ pattern }) => [new RegExp(pattern.Regex.replace(/^\(\?i:.*?\)/, CONTRACTIONS), "uy")]);
const sequence = (first: z.ZodType<RegExp[]>, second: z.ZodType): z.ZodType<RegExp[]> =>
  z
    .object({ type: z.literal("Sequence"), pretokenizers: z.tuple([first, second]) })
    .transform(({ pretokenizers }) => pretokenizers[0]);

const noAffix = z.literal("").nullish();
const bytePairs = z.object({
  type: z.literal("BPE"),
  dropout: z.null(),
  unk_token: z.null(),
  continuing_subword_prefix: noAffix,
  end_of_word_suffix: noAffix,
  ignore_merges: z.boolean().nullish(),
  // The library has checked these two, which are long.
  vocab: z.custom<Record<string, number>>(),
  merges: z.custom<(string | string[])[]>(),
});

const wordwise = z.object({
  normalizer: z.object({ type: z.literal("NFC") }).nullable(),
  pre_tokenizer: z.union([
    byteLevel(true).transform(() => [GPT2_PATTERN]),
    sequence(digits, byteLevel(true)),
    sequence(split, byteLevel(false)),
  ]),
  model: bytePairs,
});

/** A tokenizer that always cuts at a space that follows a word, and gives tokens that spell their text. */
export interface Wordwise {
  /** How it cuts plain text before it merges: the matches of each are cut by the next. They are sticky. */
  splitters: RegExp[];
  model: z.output<typeof bytePairs>;
}

/** Undefined for a tokenizer.json of any other kind. */
export function readWordwise(spec: unknown, addedTokens: readonly AddedTokenSpec[]): Wordwise | undefined {
  // The library may look for a token as it is once normalised, which is not how it is spelt here.
  const isPlain = ({ content, lstrip, rstrip, single_word }: AddedTokenSpec): boolean =>
    !(content.includes(" ") || lstrip || rstrip || single_word) && content.normalize("NFC") === content;
  const { data } = wordwise.safeParse(spec);
  return data && addedTokens.every(isPlain) ? { splitters: data.pre_tokenizer, model: data.model } : undefined;
}

/** Where the word that begins at `start` ends: at the next space that surely follows no other white space. */
export function endOfWord(text: string, start: number): number {
  for (let end = text.indexOf(" ", start + 1); end >= 0; end = text.indexOf(" ", end + 1)) {
    const before = text.charCodeAt(end - 1);
    if ((before > 0x20 && before < 0x7f) || (before > 0xa0 && before < 0x1680) || before > 0x3000) return end;
  }
  return text.length;
}
