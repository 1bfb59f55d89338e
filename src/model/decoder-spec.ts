/** What a language model computes, and from which tensors. Plain data, from which each device builds its graph. */
export interface DecoderSpec {
  architecture: Architecture;
  embedding: TensorSpec;
  layers: LayerSpec[];
  finalNorm: TensorSpec;
  /** Unused when the embeddings are tied, though a checkpoint may still store the shared table under this name. */
  head: TensorSpec;
  /** Factors on the embeddings, on what each block adds to the residual stream, and on the logits. */
  embeddingScale?: number | undefined;
  residualScale?: number | undefined;
  logitScale?: number | undefined;
  /** Logits become `cap * tanh(logit / cap)`. */
  logitCap?: number | undefined;
  /** The norms of the residual stream, and of queries and keys, scale by one plus their weight. */
  zeroCenteredNorms?: true | undefined;
  /** Makes the `perLayerInput` of every layer, side by side, from a token and from its embedding. */
  perLayerEmbedding?: { table: TensorSpec; projection: Linear; norm: TensorSpec } | undefined;
  /** The starts of the names of tensors that a checkpoint may hold, and that generation does not read. */
  unusedTensors?: string[] | undefined;
}

/** The values of `config.json` that every family has, with defaults filled in. A layer may have others. */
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

/** Rotary positions. At most one of the ways to stretch the context is present. */
export interface Rope {
  theta: number;
  llama3?: { factor: number; lowFrequencyFactor: number; highFrequencyFactor: number; originalContextLength: number };
  linear?: { factor: number };
  yarn?: { factor: number; originalContextLength: number; betaFast: number; betaSlow: number; truncate: boolean };
  longRope?: { originalContextLength: number; shortFactors: number[]; longFactors: number[] };
  /** Only so many of a head's first dimensions take part. */
  dimensions?: number;
  /** Only so many of the pairs of dimensions turn, the fastest ones. */
  turningPairs?: number;
  /** A factor on the rotated queries and keys. */
  amplitude?: number;
}

/** Two blocks. Each reads the residual stream through an RMS norm, and adds its result to the stream. */
export interface LayerSpec {
  attentionNorm: TensorSpec;
  /** A layer has one of these two. */
  attention?: AttentionSpec | undefined;
  linearAttention?: DeltaNetSpec | undefined;
  mlpNorm: TensorSpec;
  /** A layer has one of these two, or the sum of both. */
  mlp?: MlpSpec | undefined;
  experts?: ExpertsSpec | undefined;
  /** RMS norms of the blocks' results. */
  postNorms?: [attention: TensorSpec, mlp: TensorSpec] | undefined;
  /** A third block, which adds `norm(projection(gelu(gate(stream)) * input))`. */
  perLayerInput?: { gate: Linear; projection: Linear; norm: TensorSpec } | undefined;
  /** One number, by which the layer at last multiplies the stream. */
  outputScale?: TensorSpec | undefined;
}

/** Causal grouped-query attention. */
export interface AttentionSpec {
  heads: number;
  kvHeads: number;
  headSize: number;
  /**
   * Side by side, their outputs are the queries, keys and values. Either all have a bias or none has.
   * With `qkNorms` there is one for each of the three that the layer projects.
   */
  qkv: Linear[];
  /** RMS norms for each head of the queries and keys. */
  qkNorms?: [query: TensorSpec, key: TensorSpec] | undefined;
  output: Linear;
  /** Without it the layer sees no positions. */
  rope: Rope | undefined;
  /** How many tokens a token attends to, itself among them. Without it, all before it. */
  window?: number | undefined;
  /** The factor on scores, if it is not one over the root of the head size. */
  scale?: number | undefined;
  /** Scores become `cap * tanh(score / cap)`. */
  scoreCap?: number | undefined;
  /** For each head, a score that takes a share of the softmax and has no value. */
  sinks?: TensorSpec | undefined;
  /** Multiplies queries by `1 + beta * ln(1 + floor(position / period))`. */
  queryGrowth?: { beta: number; period: number } | undefined;
  /** Each head's query is followed by a gate of the same size, whose sigmoid multiplies the head's result. */
  gatesHeads?: true | undefined;
  /** Each head of the values gets an RMS norm with no weight. */
  normalizesValues?: true | undefined;
  /** The keys' projection gives the values too. */
  valuesFromKeys?: true | undefined;
  /** The index of an earlier layer, of the same sizes and rope, whose keys and values this one reads. */
  sharedKv?: number | undefined;
}

/** Linear attention by the gated delta rule. In place of keys and values it keeps a state of a fixed size. */
export interface DeltaNetSpec {
  keyHeads: number;
  keySize: number;
  valueHeads: number;
  valueSize: number;
  /** Gives queries, keys and values, which then go through `convolution`, [channels, 1, tokens]. */
  qkv: Linear;
  convolution: TensorSpec;
  /** For each value head: how much of the state a token overwrites, and how long a step of decay it is. */
  updateRate: Linear;
  timeStep: Linear;
  timeStepBias: TensorSpec;
  logDecayRate: TensorSpec;
  /** Each head's result is normalized, and multiplied by the SiLU of its gate. */
  headNorm: TensorSpec;
  headGate: Linear;
  output: Linear;
}

/** `down(activation(gate(x)) * up(x))`. */
export interface MlpSpec {
  /** Side by side, their outputs are the gate's and then the up projection's. */
  gateUp: Linear[];
  down: Linear;
  /** SiLU, unless given. This GELU is the approximation by tanh. */
  activation?: "gelu" | undefined;
  /** Gives one number, whose sigmoid multiplies the result. */
  outputGate?: Linear | undefined;
}

/** MLPs with SiLU, of which a token goes through the `chosen` that its router scores highest. */
export interface ExpertsSpec {
  router: Linear;
  chosen: number;
  /** Whether the chosen experts' probabilities are scaled to add up to one. */
  renormalizes: boolean;
  /** Each has a first axis of experts. An expert's gate rows come before its up rows. */
  gateUp: Linear;
  down: Linear;
  /** For checkpoints that hold each expert apart: the names of its tensors, with `#` for its number. */
  separateNames?: [gate: string, up: string, down: string] | undefined;
  /** Gate and up rows alternate instead, and checkpoints hold each matrix transposed or as MXFP4. */
  interleaved?: true | undefined;
  /** With both clamped to `limit`, the activation is `gate * sigmoid(alpha * gate) * (up + 1)`. */
  clampedSwiglu?: { alpha: number; limit: number } | undefined;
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

export function hasExperts({ layers }: DecoderSpec): boolean {
  return layers.some(({ experts }) => experts);
}

/** Whether the model has a recurrent state, which cannot be taken back to an earlier token. */
export function isHybrid({ layers }: DecoderSpec): boolean {
  return layers.some(({ linearAttention }) => linearAttention);
}
