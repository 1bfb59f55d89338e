import { Config } from "./config-fields.js";
import { FAMILIES } from "./families/table.js";

const PLAIN = ["llama", "qwen2", "qwen3", "mistral"] as const;
const PICTURES = ["image", "video"] as const;

/**
 * Models that put a media encoder in front of a language model, by `model_type`. `kinds` is what we can encode for one,
 * so without any it serves only text. The first of its `languages` is the default.
 */
export const MULTIMODAL_FAMILIES = {
  idefics3: { className: "Idefics3ForConditionalGeneration", kinds: PICTURES, languages: PLAIN },
  smolvlm: { className: "SmolVLMForConditionalGeneration", kinds: PICTURES, languages: PLAIN },
  llava: { className: "LlavaForConditionalGeneration", kinds: PICTURES, languages: PLAIN },
  qwen2_audio: {
    className: "Qwen2AudioForConditionalGeneration",
    kinds: ["audio"],
    languages: ["qwen2", "llama", "qwen3"],
  },
  mistral3: {
    className: "Mistral3ForConditionalGeneration",
    kinds: [],
    languages: ["mistral", "ministral3"],
    isTied: true,
  },
  gemma3: { className: "Gemma3ForConditionalGeneration", kinds: [], languages: ["gemma3_text"], isTied: true },
  gemma4: { className: "Gemma4ForConditionalGeneration", kinds: [], languages: ["gemma4_text"], isTied: true },
  gemma4_unified: {
    className: "Gemma4UnifiedForConditionalGeneration",
    kinds: [],
    languages: ["gemma4_unified_text"],
    isTied: true,
  },
  qwen3_5: { className: "Qwen3_5ForConditionalGeneration", kinds: [], languages: ["qwen3_5_text"] },
  qwen3_5_moe: { className: "Qwen3_5MoeForConditionalGeneration", kinds: [], languages: ["qwen3_5_moe_text"] },
} as const;

export type MultimodalFamily = keyof typeof MULTIMODAL_FAMILIES;

/** A `text_config` as it would stand alone. `transformers` saves a nested config without the sizes that are defaults. */
export function completeTextConfig(family: MultimodalFamily, outer: Config, text: Config): Config {
  const { languages, isTied }: { languages: readonly string[]; isTied?: boolean } = MULTIMODAL_FAMILIES[family];
  const type = text.choice("model_type", languages, languages[0]);
  return new Config({
    ...FAMILIES[type]!.nestedDefaults,
    ...text.values,
    model_type: type,
    // Only the type counts in a nested config. SmolVLM's names a class that does not exist.
    architectures: null,
    // Version 4 of `transformers` writes this inside, and version 5 outside.
    tie_word_embeddings:
      text.values.tie_word_embeddings ||
      (outer.values.tie_word_embeddings ?? text.values.tie_word_embeddings ?? isTied),
  });
}
