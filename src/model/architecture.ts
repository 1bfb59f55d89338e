import { type Config, MAX_LAYERS, parseConfigFile, unsupported } from "./config-fields.js";
import type { Architecture, DecoderSpec } from "./decoder-spec.js";
import { type Family, readHeads } from "./families/parts.js";
import { FAMILIES } from "./families/table.js";
import { completeTextConfig, MULTIMODAL_FAMILIES, type MultimodalFamily } from "./multimodal-family.js";
import { parseRope } from "./rope.js";

/**
 * Options that change the computation, each with the one value besides null that leaves it as it is. A family that
 * computes with one names it in `reads`.
 */
const NEUTRAL_VALUES = {
  hidden_act: "silu",
  quantization_config: null,
  quantization: null,
  partial_rotary_factor: 1,
  rope_interleaved: false,
  dual_chunk_attention_config: null,
  attention_chunk_size: null,
  attn_logit_softcapping: null,
  final_logit_softcapping: null,
  use_bidirectional_attention: false,
  per_layer_config: null,
  use_mrope: false,
  is_causal: true,
};

/** Reads a checkpoint's `config.json`. Refuses, by name, whatever would make our graph compute something else. */
export function readDecoderSpec(directory: string): Promise<DecoderSpec> {
  return parseConfigFile(directory, "config.json", (config) => {
    const multimodal = config.identify(MULTIMODAL_FAMILIES);
    return multimodal === undefined ? parseDecoder(config) : parseLanguageModel(config, multimodal);
  });
}

/** The media that a checkpoint has an encoder for: none if it is a text model, or one that we do not know. */
export async function mediaKindsOf(directory: string): Promise<("image" | "video" | "audio")[]> {
  const family = await parseConfigFile(directory, "config.json", (config) => config.identify(MULTIMODAL_FAMILIES));
  return family === undefined ? [] : [...MULTIMODAL_FAMILIES[family].kinds];
}

function parseLanguageModel(config: Config, multimodal: MultimodalFamily): DecoderSpec {
  config.requireNeutral({ quantization_config: null, quantization: null });
  return config.section("text_config", (section) => {
    const spec = parseDecoder(completeTextConfig(multimodal, config, section));
    return { ...spec, architecture: { ...spec.architecture, multimodal } };
  });
}

export function parseDecoder(given: Config): DecoderSpec {
  const type = given.identify(FAMILIES);
  if (type === undefined) {
    const known = [...Object.values(FAMILIES), ...Object.values(MULTIMODAL_FAMILIES)].map(({ className }) => className);
    throw given.unknownModel(`the supported ones are ${known.join(", ")}`);
  }
  const family = FAMILIES[type]!;
  if ((given.values.model_type ?? type) !== type) {
    throw unsupported("model_type", given.values.model_type, `${family.className} needs "${type}"`);
  }
  const config = given.withDefaults(family.defaults);
  config.requireNeutral(NEUTRAL_VALUES, family.reads);
  const architecture = parseArchitecture(config, type, family);
  requireFullAttention(config, family, architecture);
  return family.describe(architecture, config);
}

function parseArchitecture(config: Config, type: string, { reads, readRope = parseRope }: Family): Architecture {
  const layers = config.size("num_hidden_layers", undefined, MAX_LAYERS);
  const contextLength = config.size("max_position_embeddings");
  const hiddenSize = config.size("hidden_size");
  const heads = config.size("num_attention_heads");
  const { kvHeads, headSize } = readHeads(config, { heads, kvHeads: heads, headSize: Math.floor(hiddenSize / heads) });

  // The order of these keys is part of every fingerprint.
  return {
    family: type,
    vocabSize: config.size("vocab_size"),
    contextLength,
    layers,
    hiddenSize,
    intermediateSize: config.size("intermediate_size"),
    heads,
    kvHeads,
    headSize,
    normEpsilon: config.positive("rms_norm_eps", 1e-6),
    rope: readRope(config, { headSize, contextLength, reads }),
    tiedEmbeddings: config.flag("tie_word_embeddings"),
  };
}

function requireFullAttention(config: Config, { reads = [] }: Family, { contextLength }: Architecture): void {
  const remedy = "every layer of this family must attend to the whole context";
  for (const type of reads.includes("layer_types") ? [] : [config.values.layer_types ?? []].flat()) {
    if (type !== "full_attention") throw unsupported("layer_types", type, remedy);
  }
  if (!reads.includes("sliding_window") && config.positive("sliding_window", contextLength) < contextLength) {
    throw unsupported("sliding_window", config.values.sliding_window, remedy);
  }
}
