/** What a language model computes, and from which tensors. Plain data, from which each device builds its graph. */
export interface DecoderSpec {
  architecture: Architecture;
  embedding: TensorSpec;
  layers: LayerSpec[];
  finalNorm: TensorSpec;
  /** Unused when the embeddings are tied, though a checkpoint may still store the shared table under this name. */
  head: TensorSpec;
}

/** The values of `config.json` that every family has, with defaults filled in. */
export interface Architecture {
  /** The `model_type`. */
  family: string;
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
  /** The `model_type` of the multimodal checkpoint that the language model is a part of, if any. */
  multimodal?: string;
}

export interface Rope {
  theta: number;
  llama3?: { factor: number; lowFrequencyFactor: number; highFrequencyFactor: number; originalContextLength: number };
}

/** Each block reads the residual stream through its own RMS `norm`, and adds its result to the stream. */
export interface LayerSpec {
  attention: AttentionSpec;
  mlp: MlpSpec;
}

/** Causal grouped-query attention over the whole context, with rotary positions. */
export interface AttentionSpec {
  norm: TensorSpec;
  heads: number;
  kvHeads: number;
  headSize: number;
  /** Either all three have a bias or none has. */
  qkv: [query: Linear, key: Linear, value: Linear];
  /** RMS norms for each head of the queries and keys. */
  qkNorms?: [query: TensorSpec, key: TensorSpec];
  output: Linear;
}

/** `down(silu(gate(x)) * up(x))`. */
export interface MlpSpec {
  norm: TensorSpec;
  gate: Linear;
  up: Linear;
  down: Linear;
}

/** A tensor that a checkpoint must hold. */
export interface TensorSpec {
  name: string;
  shape: readonly number[];
}

export interface Linear {
  weight: TensorSpec;
  bias?: TensorSpec;
}

/** A PyTorch `Linear`. A `module` is a tensor's name without `.weight`. */
export function linear(module: string, outputs: number, inputs: number, biased: boolean): Linear {
  const weight = { name: `${module}.weight`, shape: [outputs, inputs] };
  return biased ? { weight, bias: { name: `${module}.bias`, shape: [outputs] } } : { weight };
}
