import type { Config } from "./config-fields.js";

/** Models that put a media encoder in front of a language model, by `model_type`. */
export const MULTIMODAL_FAMILIES = {
  idefics3: { className: "Idefics3ForConditionalGeneration", kinds: ["image", "video"], language: "llama" },
  smolvlm: { className: "SmolVLMForConditionalGeneration", kinds: ["image", "video"], language: "llama" },
  llava: { className: "LlavaForConditionalGeneration", kinds: ["image", "video"], language: "llama" },
  qwen2_audio: { className: "Qwen2AudioForConditionalGeneration", kinds: ["audio"], language: "qwen2" },
} as const;

export type MultimodalFamily = keyof typeof MULTIMODAL_FAMILIES;

const SHARED_SIZES = { hidden_size: 4096, num_hidden_layers: 32, num_attention_heads: 32 };
const LLAMA_SIZES = { ...SHARED_SIZES, vocab_size: 32_000, intermediate_size: 11_008 };
const QWEN_SIZES = { ...SHARED_SIZES, vocab_size: 151_936, intermediate_size: 22_016, num_key_value_heads: 32 };

/** Undefined for a text model, and for a config that we do not know. */
export function multimodalFamilyOf({ model_type: type, architectures }: Config): MultimodalFamily | undefined {
  const className: unknown = Array.isArray(architectures) ? architectures[0] : architectures;
  return (Object.keys(MULTIMODAL_FAMILIES) as MultimodalFamily[]).find((family) =>
    className == null ? family === type : MULTIMODAL_FAMILIES[family].className === className,
  );
}

/** A `text_config` as it would stand alone. `transformers` saves a nested config without the sizes that are defaults. */
export function completeTextConfig(family: MultimodalFamily, outer: Config, text: Config): Config {
  const type = text.model_type ?? MULTIMODAL_FAMILIES[family].language;
  return {
    ...(type === "llama" ? LLAMA_SIZES : QWEN_SIZES),
    ...text,
    model_type: type,
    // Only the type counts in a nested config. SmolVLM's names a class that does not exist.
    architectures: null,
    // Version 4 of `transformers` writes this inside, and version 5 outside.
    tie_word_embeddings: outer.tie_word_embeddings || text.tie_word_embeddings,
  };
}
