// What families are made of. Tensors have the names that `transformers` gives those of Llama.
import { invalid } from "../../common/stator-error.js";
import { type Config, type ConfigValues, unsupported } from "../config-fields.js";
import {
  type Architecture,
  type AttentionSpec,
  type DecoderSpec,
  type ExpertsSpec,
  type LayerSpec,
  linear,
  type MlpSpec,
  type Rope,
  type TensorSpec,
} from "../decoder-spec.js";
import { ROTATED_MULTIPLE, type RopeContext } from "../rope.js";

const MAX_HEAD_SIZE = 512;
const MAX_EXPERTS = 4096;
/** What a family with `layerWindows` reads. */
export const WINDOW_OPTIONS = ["sliding_window", "layer_types"];

export interface Family {
  /** As in the `architectures` of `config.json`. */
  className: string;
  /** Those of the family's config class in `transformers`, but for the main sizes. */
  defaults: ConfigValues;
  /** The sizes that `transformers` leaves out when it saves this family as a multimodal model's `text_config`. */
  nestedDefaults?: ConfigValues;
  /** The options that this family computes with, and that are refused in one that does not. */
  reads?: readonly string[];
  readRope?(config: Config, context: RopeContext): Rope;
  describe(architecture: Architecture, config: Config): DecoderSpec;
}

export interface LayerOptions {
  qkvBias: boolean;
  attentionOutputBias: boolean;
  mlpBias: boolean;
  qkNorm: boolean;
}

export type Heads = Pick<Architecture, "heads" | "kvHeads" | "headSize">;

/** An embedding, the layers that `layerAt` gives, a norm and an output head. */
export function decoder(architecture: Architecture, layerAt: (index: number) => LayerSpec): DecoderSpec {
  const { vocabSize, hiddenSize, layers } = architecture;
  return {
    architecture,
    embedding: { name: "model.embed_tokens.weight", shape: [vocabSize, hiddenSize] },
    layers: Array.from({ length: layers }, (_, index) => layerAt(index)),
    finalNorm: norm("model.norm", hiddenSize),
    head: { name: "lm_head.weight", shape: [vocabSize, hiddenSize] },
  };
}

/** Llama's layer: attention, then a gated MLP. An option that is left out is off, and `changes` apply to attention. */
export function denseLayer(
  architecture: Architecture,
  index: number,
  options: Partial<LayerOptions>,
  changes: Partial<AttentionSpec> = {},
): LayerSpec & { attention: AttentionSpec; mlp: MlpSpec } {
  const { hiddenSize, intermediateSize, heads, kvHeads, headSize, rope } = architecture;
  const { qkvBias = false, attentionOutputBias = false, mlpBias = false, qkNorm = false } = options;
  const attention = inLayer(index, "self_attn");
  return {
    attentionNorm: norm(inLayer(index, "input_layernorm"), hiddenSize),
    attention: {
      heads,
      kvHeads,
      headSize,
      qkv: [
        linear(`${attention}.q_proj`, heads * headSize, hiddenSize, qkvBias),
        linear(`${attention}.k_proj`, kvHeads * headSize, hiddenSize, qkvBias),
        linear(`${attention}.v_proj`, kvHeads * headSize, hiddenSize, qkvBias),
      ],
      ...(qkNorm && { qkNorms: [norm(`${attention}.q_norm`, headSize), norm(`${attention}.k_norm`, headSize)] }),
      output: linear(`${attention}.o_proj`, hiddenSize, heads * headSize, attentionOutputBias),
      rope,
      window: undefined,
      ...changes,
    },
    mlpNorm: norm(inLayer(index, "post_attention_layernorm"), hiddenSize),
    mlp: gatedMlp(inLayer(index, "mlp"), hiddenSize, intermediateSize, mlpBias),
  };
}

export function gatedMlp(module: string, hiddenSize: number, width: number, biased = false): MlpSpec {
  return {
    gateUp: ["gate_proj", "up_proj"].map((name) => linear(`${module}.${name}`, width, hiddenSize, biased)),
    down: linear(`${module}.down_proj`, hiddenSize, width, biased),
  };
}

/** Experts of this width under `module`, as most families name them. */
export function experts(module: string, { hiddenSize }: Architecture, width: number, config: Config): ExpertsSpec {
  const count = config.size(
    "num_experts" in config.values ? "num_experts" : "num_local_experts",
    undefined,
    MAX_EXPERTS,
  );
  const apart = (name: string): string => `${module}.experts.#.${name}.weight`;
  return {
    router: linear(`${module}.gate`, count, hiddenSize, false),
    chosen: config.size("num_experts_per_tok", undefined, count),
    renormalizes: true,
    gateUp: { weight: { name: `${module}.experts.gate_up_proj`, shape: [count, 2 * width, hiddenSize] } },
    down: { weight: { name: `${module}.experts.down_proj`, shape: [count, hiddenSize, width] } },
    separateNames: [apart("gate_proj"), apart("up_proj"), apart("down_proj")],
  };
}

export function attentionBiases(config: Config): Partial<LayerOptions> {
  const bias = config.flag("attention_bias");
  return { qkvBias: bias, attentionOutputBias: bias };
}

export function allBiases(config: Config): Partial<LayerOptions> {
  return { ...attentionBiases(config), mlpBias: config.flag("mlp_bias") };
}

export function readHeads(config: Config, fallback: Heads): Heads {
  const { heads } = fallback;
  const kvHeads = config.size("num_key_value_heads", fallback.kvHeads);
  if (heads % kvHeads !== 0) throw invalid("num_key_value_heads", `must divide the ${heads} attention heads`, kvHeads);
  const headSize = config.size("head_dim", fallback.headSize, MAX_HEAD_SIZE);
  if (headSize % ROTATED_MULTIPLE !== 0) {
    throw unsupported("head_dim", headSize, `it must be a multiple of ${ROTATED_MULTIPLE}`);
  }
  return { heads, kvHeads, headSize };
}

/** Whether each layer is of this type, and not "full_attention". `byDefault` tells where there is no `layer_types`. */
export function layersOfType(
  type: string,
  config: Config,
  { layers }: Architecture,
  byDefault: (index: number) => boolean,
): boolean[] {
  const listed = config.list("layer_types", layers, (items, item) => items.choice(item, ["full_attention", type]));
  return Array.from({ length: layers }, (_, index) => (listed ? listed[index] === type : byDefault(index)));
}

/** Each layer's sliding window, if it has one. */
export function layerWindows(
  config: Config,
  architecture: Architecture,
  byDefault: (index: number) => boolean,
): (number | undefined)[] {
  const window = readWindow(config, architecture);
  return layersOfType("sliding_attention", config, architecture, byDefault).map((has) => (has ? window : undefined));
}

/** A window that holds the whole context is none. */
export function readWindow(config: Config, { contextLength }: Architecture): number | undefined {
  return config.positive("sliding_window", contextLength) < contextLength ? config.size("sliding_window") : undefined;
}

export function inLayer(index: number, name: string): string {
  return `model.layers.${index}.${name}`;
}

export function norm(module: string, width: number): TensorSpec {
  return { name: `${module}.weight`, shape: [width] };
}
