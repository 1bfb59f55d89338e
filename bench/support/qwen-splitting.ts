import { copyFileSync, mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratchFolder } from "./processes.js";

const PATTERN = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

/** A copy of a checkpoint, without weights, whose tokenizer splits words as Qwen's does. */
export function withQwenSplitting(checkpoint: string): string {
  const copy = mkdtempSync(join(scratchFolder(), "model-"));
  for (const name of readdirSync(checkpoint).filter((name) => /\.(json|jinja)$/.test(name)))
    copyFileSync(join(checkpoint, name), join(copy, name));
  const path = join(copy, "tokenizer.json");
  const pretokenizers = [
    { type: "Split", pattern: { Regex: PATTERN }, behavior: "Isolated", invert: false },
    { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false },
  ];
  const tokenizer = { ...JSON.parse(readFileSync(path, "utf8")), pre_tokenizer: { type: "Sequence", pretokenizers } };
  writeFileSync(path, JSON.stringify(tokenizer));
  return copy;
}
