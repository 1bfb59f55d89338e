import { isJsonObject } from "../common/json.js";
import { invalid } from "../common/stator-error.js";
import {
  type Config,
  choice,
  flag,
  parseConfigFile,
  parseSection,
  positive,
  requireNeutral,
  size,
  unsupported,
} from "./config-fields.js";
import {
  completeTextConfig,
  MULTIMODAL_FAMILIES,
  type MultimodalFamily,
  multimodalFamilyOf,
} from "./multimodal-family.js";

export type Family = "llama" | "qwen2" | "qwen3";

/** Every value of `config.json` that changes what a model computes, with defaults filled in. */
export interface Architecture {
  family: Family;
  /** Rows of the output head, which may be more than the tokenizer has. */
  vocabSize: number;
  contextLength: number;
  layers: number;
  hiddenSize: number;
  intermediateSize: number;
  heads: number;
  kvHeads: number;
  headSize: number;
  normEpsilon: number;
  rope: Rope;
  tiedEmbeddings: boolean;
  qkvBias: boolean;
  attentionOutputBias: boolean;
  mlpBias: boolean;
  /** Whether each head of the queries and keys has an RMS norm. */
  qkNorm: boolean;
  /** Present when the language model is one part of a multimodal checkpoint. */
  multimodal?: MultimodalFamily;
}

export interface Rope {
  theta: number;
  llama3?: { factor: number; lowFrequencyFactor: number; highFrequencyFactor: number; originalContextLength: number };
}

const CLASS_NAMES: Record<Family, string> = {
  llama: "LlamaForCausalLM",
  qwen2: "Qwen2ForCausalLM",
  qwen3: "Qwen3ForCausalLM",
};
const FAMILIES = Object.keys(CLASS_NAMES) as Family[];
const MAX_LAYERS = 1024;
const MAX_HEAD_SIZE = 512;
/** ONNX Runtime's attention rotates heads only in multiples of this. */
const HEAD_SIZE_MULTIPLE = 16;

/** Options that change the computation, each with the one value besides null that leaves it as we implement it. */
const NEUTRAL_VALUES: Config = {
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
export function readArchitecture(directory: string): Promise<Architecture> {
  return parseConfigFile(directory, "config.json", (config) => {
    const multimodal = multimodalFamilyOf(config);
    return multimodal === undefined ? parseArchitecture(config) : parseLanguageModel(config, multimodal);
  });
}

/** The media that a checkpoint has an encoder for: none if it is a text model, or one that we do not know. */
export async function mediaKindsOf(directory: string): Promise<("image" | "video" | "audio")[]> {
  const family = await parseConfigFile(directory, "config.json", multimodalFamilyOf);
  return family === undefined ? [] : [...MULTIMODAL_FAMILIES[family].kinds];
}

function parseLanguageModel(config: Config, multimodal: MultimodalFamily): Architecture {
  requireNeutral(config, "quantization_config", null);
  requireNeutral(config, "quantization", null);
  return parseSection(config, "text_config", (section) => {
    const text = completeTextConfig(multimodal, config, section);
    choice(text, "model_type", FAMILIES);
    return { ...parseArchitecture(text), multimodal };
  });
}

/** The defaults are those of each family's config class in `transformers`. */
function parseArchitecture(config: Config): Architecture {
  const family = parseFamily(config);
  for (const [field, neutral] of Object.entries(NEUTRAL_VALUES)) requireNeutral(config, field, neutral);

  const layers = size(config, "num_hidden_layers", undefined, MAX_LAYERS);
  const contextLength = size(config, "max_position_embeddings", family === "llama" ? 2048 : 32768);
  requireFullAttention(config, family, layers, contextLength);

  const hiddenSize = size(config, "hidden_size");
  const heads = size(config, "num_attention_heads");
  const kvHeads = size(config, "num_key_value_heads", heads);
  if (heads % kvHeads !== 0) throw invalid("num_key_value_heads", `must divide the ${heads} attention heads`, kvHeads);
  const headSize = size(config, "head_dim", family === "qwen3" ? 128 : Math.floor(hiddenSize / heads), MAX_HEAD_SIZE);
  if (headSize % HEAD_SIZE_MULTIPLE !== 0) {
    throw unsupported("head_dim", headSize, `it must be a multiple of ${HEAD_SIZE_MULTIPLE}`);
  }

  const attentionBias = family !== "qwen2" && flag(config, "attention_bias");
  return {
    family,
    vocabSize: size(config, "vocab_size"),
    contextLength,
    layers,
    hiddenSize,
    intermediateSize: size(config, "intermediate_size"),
    heads,
    kvHeads,
    headSize,
    normEpsilon: positive(config, "rms_norm_eps", 1e-6),
    rope: parseRope(config, contextLength),
    tiedEmbeddings: flag(config, "tie_word_embeddings"),
    qkvBias: family === "qwen2" || attentionBias,
    attentionOutputBias: attentionBias,
    mlpBias: family === "llama" && flag(config, "mlp_bias"),
    qkNorm: family === "qwen3",
  };
}

function parseFamily({ model_type: type, architectures }: Config): Family {
  const multimodal = Object.values(MULTIMODAL_FAMILIES).map(({ className }) => className);
  const known = `the supported ones are ${[...Object.values(CLASS_NAMES), ...multimodal].join(", ")}`;
  const className: unknown = Array.isArray(architectures) ? architectures[0] : architectures;
  const family = FAMILIES.find((name) => (className == null ? name === type : CLASS_NAMES[name] === className));
  if (family === undefined) {
    throw className == null ? unsupported("model_type", type, known) : unsupported("architectures", className, known);
  }
  if ((type ?? family) !== family) throw unsupported("model_type", type, `${CLASS_NAMES[family]} needs "${family}"`);
  return family;
}

function requireFullAttention(config: Config, family: Family, layers: number, contextLength: number): void {
  const remedy = "every layer must attend to the whole context";
  for (const type of [config.layer_types ?? []].flat()) {
    if (type !== "full_attention") throw unsupported("layer_types", type, remedy);
  }
  // Qwen configs carry a window that applies only when switched on, and only from `max_window_layers` up.
  if (family !== "llama") {
    if (!flag(config, "use_sliding_window") || Number(config.max_window_layers ?? 28) >= layers) return;
    if (config.sliding_window === undefined) throw unsupported("use_sliding_window", true, remedy);
  }
  if (positive(config, "sliding_window", contextLength) < contextLength) {
    throw unsupported("sliding_window", config.sliding_window, remedy);
  }
}

/** `transformers` 4 writes `rope_theta` and `rope_scaling`; version 5 writes both into `rope_parameters`. */
function parseRope(config: Config, contextLength: number): Rope {
  const field = config.rope_scaling == null ? "rope_parameters" : "rope_scaling";
  const section = config[field] ?? {};
  if (!isJsonObject(section)) throw invalid(field, "must be an object", section);
  // Under their full names, so that errors give them.
  const rope = Object.fromEntries(Object.entries(section).map(([key, value]) => [`${field}.${key}`, value]));

  const type = section.rope_type ?? section.type ?? "default";
  if (type !== "default" && type !== "llama3") {
    throw unsupported(`${field}.rope_type`, type, 'it must be "default" or "llama3"');
  }
  const knownKeys = type === "llama3" ? [...ROPE_KEYS, ...LLAMA3_ROPE_KEYS] : ROPE_KEYS;
  for (const key of Object.keys(section)) {
    if (!knownKeys.includes(key)) requireNeutral(rope, `${field}.${key}`, null);
  }
  requireNeutral(rope, `${field}.partial_rotary_factor`, 1);

  const theta = positive(rope, `${field}.rope_theta`, positive(config, "rope_theta", 10_000));
  if (type === "default") return { theta };
  const lowFrequencyFactor = positive(rope, `${field}.low_freq_factor`);
  const highFrequencyFactor = positive(rope, `${field}.high_freq_factor`);
  if (highFrequencyFactor < lowFrequencyFactor) {
    throw invalid(`${field}.high_freq_factor`, `must be at least ${lowFrequencyFactor}`, highFrequencyFactor);
  }
  const factor = positive(rope, `${field}.factor`);
  const originalContextLength = size(rope, `${field}.original_max_position_embeddings`, contextLength);
  return { theta, llama3: { factor, lowFrequencyFactor, highFrequencyFactor, originalContextLength } };
}
