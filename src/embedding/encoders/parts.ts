// What encoder families are made of. Tensors have the names of the bare model in `transformers`, without `bert.`.
import { invalid } from "../../common/stator-error.js";
import { type Config, MAX_LAYERS } from "../../model/config-fields.js";
import { type Linear, linear, type TensorSpec } from "../../model/decoder-spec.js";

/** What a bidirectional encoder computes, and from which tensors. Each block adds its input back, then normalizes. */
export interface EncoderSpec {
  sizes: EncoderSizes;
  words: TensorSpec;
  positions: TensorSpec;
  /** If present, positions count from one past this id, and the padding token itself takes none. */
  paddingId?: number;
  tokenTypes?: TensorSpec;
  embeddingNorm: Norm;
  /** For each bucket of distances, what each head adds to its attention scores. */
  relativeBias?: TensorSpec;
  layers: EncoderLayer[];
  /** A cross-encoder's head, which reads the first token. A tanh lies between the two. */
  classifier: [hidden: Linear, score: Linear];
}

export interface EncoderSizes {
  vocabSize: number;
  positions: number;
  layers: number;
  hiddenSize: number;
  intermediateSize: number;
  heads: number;
  normEpsilon: number;
  activation: (typeof ACTIVATIONS)[number];
}

export type Norm = [scale: TensorSpec, shift: TensorSpec];

export interface EncoderLayer {
  qkv: Linear[];
  output: Linear;
  attentionNorm: Norm;
  up: Linear;
  down: Linear;
  mlpNorm: Norm;
}

export interface EncoderFamily {
  /** What a model with a head puts before the names of the encoder's tensors. */
  prefix: string;
  describe(sizes: EncoderSizes, config: Config): EncoderSpec;
}

/** The modules of a layer's attention block, under `attention.`. */
export interface AttentionNames {
  qkv: string[];
  output: string;
  norm: string;
}

const ACTIVATIONS = ["gelu", "gelu_new", "gelu_pytorch_tanh", "relu"] as const;

export function parseEncoderSizes(config: Config): EncoderSizes {
  config.requireNeutral({ position_embedding_type: "absolute", is_decoder: false, add_cross_attention: false });
  const hiddenSize = config.size("hidden_size", 768);
  const heads = config.size("num_attention_heads", 12);
  if (hiddenSize % heads !== 0) throw invalid("num_attention_heads", `must divide hidden_size, ${hiddenSize}`, heads);
  return {
    vocabSize: config.size("vocab_size"),
    positions: config.size("max_position_embeddings", 512),
    layers: config.size("num_hidden_layers", 12, MAX_LAYERS),
    hiddenSize,
    intermediateSize: config.size("intermediate_size", 3072),
    heads,
    normEpsilon: config.positive("layer_norm_eps", 1e-12),
    activation: config.choice("hidden_act", ACTIVATIONS, "gelu"),
  };
}

/** All that the families share. `classifier` names the head's two modules. */
export function encoder(sizes: EncoderSizes, attention: AttentionNames, classifier: [string, string]): EncoderSpec {
  const { hiddenSize: width, intermediateSize } = sizes;
  const square = (module: string): Linear => linear(module, width, width, true);
  const norm = (module: string): Norm => [
    { name: `${module}.weight`, shape: [width] },
    { name: `${module}.bias`, shape: [width] },
  ];
  const layerAt = (layer: string): EncoderLayer => ({
    qkv: attention.qkv.map((name) => square(`${layer}.attention.${name}`)),
    output: square(`${layer}.attention.${attention.output}`),
    attentionNorm: norm(`${layer}.attention.${attention.norm}`),
    up: linear(`${layer}.intermediate.dense`, intermediateSize, width, true),
    down: linear(`${layer}.output.dense`, width, intermediateSize, true),
    mlpNorm: norm(`${layer}.output.LayerNorm`),
  });
  return {
    sizes,
    words: { name: "embeddings.word_embeddings.weight", shape: [sizes.vocabSize, width] },
    positions: { name: "embeddings.position_embeddings.weight", shape: [sizes.positions, width] },
    embeddingNorm: norm("embeddings.LayerNorm"),
    layers: Array.from({ length: sizes.layers }, (_, index) => layerAt(`encoder.layer.${index}`)),
    classifier: [square(classifier[0]), linear(classifier[1], 1, width, true)],
  };
}

/** The most tokens that the table of positions has room for. */
export function longestInput({ sizes, paddingId = -1 }: EncoderSpec): number {
  return sizes.positions - paddingId - 1;
}
