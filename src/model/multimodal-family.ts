import { Config } from "./config-fields.js";
import { FAMILIES } from "./families/table.js";

/** Models that put a media encoder in front of a language model, by `model_type`. */
export const MULTIMODAL_FAMILIES = {
  idefics3: { className: "Idefics3ForConditionalGeneration", kinds: ["image", "video"], language: "llama" },
  smolvlm: { className: "SmolVLMForConditionalGeneration", kinds: ["image", "video"], language: "llama" },
  llava: { className: "LlavaForConditionalGeneration", kinds: ["image", "video"], language: "llama" },
  qwen2_audio: { className: "Qwen2AudioForConditionalGeneration", kinds: ["audio"], language: "qwen2" },
} as const;

export type MultimodalFamily = keyof typeof MULTIMODAL_FAMILIES;

/** A `text_config` as it would stand alone. `transformers` saves a nested config without the sizes that are defaults. */
export function completeTextConfig(family: MultimodalFamily, outer: Config, text: Config): Config {
  const type = text.values.model_type ?? MULTIMODAL_FAMILIES[family].language;
  return new Config({
    ...FAMILIES[String(type)]?.nestedDefaults,
    ...text.values,
    model_type: type,
    // Only the type counts in a nested config. SmolVLM's names a class that does not exist.
    architectures: null,
    // Version 4 of `transformers` writes this inside, and version 5 outside.
    tie_word_embeddings: outer.values.tie_word_embeddings || text.values.tie_word_embeddings,
  });
}
