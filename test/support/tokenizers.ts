import { fileURLToPath } from "node:url";
import { openCheckpoint } from "../../src/model/checkpoint.js";
import { readTextFiles, type TextFiles } from "../../src/tokenizer/text-files.js";

export const REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";

/** One real tokenizer, and the small ones that make_fixtures.py builds. */
export const TOKENIZERS = [REAL_MODEL, "byte-level", "sentence-piece", "metaspace"] as const;

export type TokenizerName = (typeof TOKENIZERS)[number];

export function fixturePath(name: string): string {
  return fileURLToPath(new URL(`../fixtures/text/${name}`, import.meta.url));
}

export async function filesOf(name: TokenizerName): Promise<TextFiles> {
  if (name !== REAL_MODEL) return readTextFiles(fixturePath(name));
  const { directory } = await openCheckpoint(name, { weights: false });
  return readTextFiles(directory);
}

/** A copy of `files` with some replaced: by a string as it is, by an object as JSON, by undefined with nothing. */
export function withFiles(files: TextFiles, changes: Record<string, string | object | undefined>): TextFiles {
  const changed = new Map(files);
  for (const [name, content] of Object.entries(changes)) {
    if (content === undefined) changed.delete(name);
    else changed.set(name, Buffer.from(typeof content === "string" ? content : JSON.stringify(content)));
  }
  return changed;
}

export function tokenizerJson(files: TextFiles): string {
  return new TextDecoder().decode(files.get("tokenizer.json"));
}

/** A copy of `files` with top-level fields of tokenizer.json replaced. */
export function withTokenizerFields(files: TextFiles, fields: object): TextFiles {
  return withFiles(files, { "tokenizer.json": { ...JSON.parse(tokenizerJson(files)), ...fields } });
}

/** The normaliser and pre-tokenizer of Qwen or Llama 3. */
export function splitFields(digits: string) {
  const Regex = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
  const pretokenizers = [
    { type: "Split", pattern: { Regex }, behavior: "Isolated", invert: false },
    { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false },
  ];
  return { normalizer: { type: "NFC" }, pre_tokenizer: { type: "Sequence", pretokenizers } };
}
