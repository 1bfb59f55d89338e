import { invalid } from "../common/stator-error.js";
import { type Config, MAX_LAYERS, parseConfigFile, unsupported } from "./config-fields.js";
import type { Architecture, DecoderSpec, Rope } from "./decoder-spec.js";
import type { Family } from "./families/parts.js";
import { FAMILIES } from "./families/table.js";
import { completeTextConfig, MULTIMODAL_FAMILIES, type MultimodalFamily } from "./multimodal-family.js";

const MAX_HEAD_SIZE = 512;
/** ONNX Runtime's attention rotates heads only in multiples of this. */
const HEAD_SIZE_MULTIPLE = 16;

/** Options that change the computation, each with the one value besides null that leaves it as we implement it. */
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
  use_mrope: false,
  is_causal: true,
};
const ROPE_KEYS = ["rope_type", "type", "rope_theta", "partial_rotary_factor"];
const LLAMA3_ROPE_KEYS = ["factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"];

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
    const text = completeTextConfig(multimodal, config, section);
    text.choice("model_type", Object.keys(FAMILIES));
    const spec = parseDecoder(text);
    return { ...spec, architecture: { ...spec.architecture, multimodal } };
  });
}

export function parseDecoder(config: Config): DecoderSpec {
  const type = config.identify(FAMILIES);
  if (type === undefined) {
    const known = [...Object.values(FAMILIES), ...Object.values(MULTIMODAL_FAMILIES)].map(({ className }) => className);
    throw config.unknownModel(`the supported ones are ${known.join(", ")}`);
  }
  const family = FAMILIES[type]!;
  if ((config.values.model_type ?? type) !== type) {
    throw unsupported("model_type", config.values.model_type, `${family.className} needs "${type}"`);
  }
  config.requireNeutral(NEUTRAL_VALUES);
  const architecture = parseArchitecture(config, type, family.defaults);
  requireFullAttention(config, family, architecture);
  return family.describe(architecture, config);
}

function parseArchitecture(config: Config, family: string, defaults: Family["defaults"]): Architecture {
  const layers = config.size("num_hidden_layers", undefined, MAX_LAYERS);
  const contextLength = config.size("max_position_embeddings", defaults.contextLength);
  const hiddenSize = config.size("hidden_size");
  const heads = config.size("num_attention_heads");
  const kvHeads = config.size("num_key_value_heads", heads);
  if (heads % kvHeads !== 0) throw invalid("num_key_value_heads", `must divide the ${heads} attention heads`, kvHeads);
  const headSize = config.size("head_dim", defaults.headSize ?? Math.floor(hiddenSize / heads), MAX_HEAD_SIZE);
  if (headSize % HEAD_SIZE_MULTIPLE !== 0) {
    throw unsupported("head_dim", headSize, `it must be a multiple of ${HEAD_SIZE_MULTIPLE}`);
  }

  // The order of these keys is part of every fingerprint.
  return {
    family,
    vocabSize: config.size("vocab_size"),
    contextLength,
    layers,
    hiddenSize,
    intermediateSize: config.size("intermediate_size"),
    heads,
    kvHeads,
    headSize,
    normEpsilon: config.positive("rms_norm_eps", 1e-6),
    rope: parseRope(config, contextLength),
    tiedEmbeddings: config.flag("tie_word_embeddings"),
  };
}

function requireFullAttention(config: Config, family: Family, { layers, contextLength }: Architecture): void {
  const remedy = "every layer must attend to the whole context";
  for (const type of [config.values.layer_types ?? []].flat()) {
    if (type !== "full_attention") throw unsupported("layer_types", type, remedy);
  }
  if (family.usesWindow?.(config, layers) === false) return;
  if (config.positive("sliding_window", contextLength) < contextLength) {
    throw unsupported("sliding_window", config.values.sliding_window, remedy);
  }
}

/** `transformers` 4 writes `rope_theta` and `rope_scaling`; version 5 writes both into `rope_parameters`. */
function parseRope(config: Config, contextLength: number): Rope {
  const field = config.values.rope_scaling == null ? "rope_parameters" : "rope_scaling";
  const theta = config.positive("rope_theta", 10_000);
  return config.section(field, (section) => parseRopeSection(section, theta, contextLength));
}

function parseRopeSection(rope: Config, defaultTheta: number, contextLength: number): Rope {
  const type = rope.values.rope_type ?? rope.values.type ?? "default";
  if (type !== "default" && type !== "llama3") throw unsupported("rope_type", type, 'it must be "default" or "llama3"');
  const knownKeys = type === "llama3" ? [...ROPE_KEYS, ...LLAMA3_ROPE_KEYS] : ROPE_KEYS;
  for (const key of Object.keys(rope.values)) {
    if (!knownKeys.includes(key)) rope.requireNeutral({ [key]: null });
  }
  rope.requireNeutral({ partial_rotary_factor: 1 });

  const theta = rope.positive("rope_theta", defaultTheta);
  if (type === "default") return { theta };
  const lowFrequencyFactor = rope.positive("low_freq_factor");
  const highFrequencyFactor = rope.positive("high_freq_factor");
  if (highFrequencyFactor < lowFrequencyFactor) {
    throw invalid("high_freq_factor", `must be at least ${lowFrequencyFactor}`, highFrequencyFactor);
  }
  const factor = rope.positive("factor");
  const originalContextLength = rope.size("original_max_position_embeddings", contextLength);
  return { theta, llama3: { factor, lowFrequencyFactor, highFrequencyFactor, originalContextLength } };
}
