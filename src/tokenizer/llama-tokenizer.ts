import { z } from "zod";
import { decodeTextFile, orMalformed, parseTextFile, type TextFiles } from "./text-files.js";
import type { TokenizerConfig } from "./tokenizer-config.js";

/** For other types of model, such as Mistral and Phi-3, transformers ignores the class that the config names. */
const MODEL_TYPES = ["llama", "idefics2"];

const modelSchema = z.object({ model_type: z.string().nullish() });

/**
 * The files with the tokenizer that transformers 5 would build. Its LlamaTokenizer takes the vocabulary from
 * tokenizer.json, but not the treatment of spaces: older files put one after every special token.
 */
export function withLlamaSpacing(files: TextFiles, { llamaPrefix }: TokenizerConfig): TextFiles {
  const json = llamaPrefix && decodeTextFile(files, "tokenizer.json");
  if (!json) return files;
  const spec = orMalformed("tokenizer.json", () => JSON.parse(json));
  const isByteLevel = JSON.stringify([spec?.pre_tokenizer, spec?.decoder]).includes('"ByteLevel"');
  if (isByteLevel || !spec?.model?.merges) return files;
  if (!MODEL_TYPES.includes(parseTextFile(files, "config.json", modelSchema).model_type ?? "llama")) return files;

  const decoders = [
    { type: "Replace", pattern: { String: "▁" }, content: " " },
    { type: "ByteFallback" },
    { type: "Fuse" },
    ...(llamaPrefix === "never" ? [] : [{ type: "Strip", content: " ", start: 1, stop: 0 }]),
  ];
  const rebuilt = {
    ...spec,
    normalizer: null,
    pre_tokenizer: { type: "Metaspace", replacement: "▁", prepend_scheme: llamaPrefix, split: false },
    decoder: { type: "Sequence", decoders },
  };
  return new Map(files).set("tokenizer.json", Buffer.from(JSON.stringify(rebuilt)));
}
