// What families are made of. Tensors have the names that `transformers` gives those of Llama.
import { isDeepStrictEqual } from "node:util";
import type { Config, ConfigValues } from "../config-fields.js";
import { type Architecture, type DecoderSpec, type LayerSpec, linear, type TensorSpec } from "../decoder-spec.js";

export interface Family {
  /** As in the `architectures` of `config.json`. */
  className: string;
  /** Those of the family's config class in `transformers`. Without `headSize`, the heads divide the hidden size. */
  defaults: { contextLength: number; headSize?: number };
  /** The sizes that `transformers` leaves out when it saves this family as a multimodal model's `text_config`. */
  nestedDefaults?: ConfigValues;
  /** Whether the config's `sliding_window` applies to any layer. If this is absent, it does. */
  usesWindow?(config: Config, layers: number): boolean;
  describe(architecture: Architecture, config: Config): DecoderSpec;
}

export interface LayerOptions {
  qkvBias: boolean;
  attentionOutputBias: boolean;
  mlpBias: boolean;
  qkNorm: boolean;
}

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

/** Llama's layer: attention, then a gated MLP. An option that is left out is off. */
export function denseLayer(architecture: Architecture, index: number, options: Partial<LayerOptions>): LayerSpec {
  const { hiddenSize, intermediateSize, heads, kvHeads, headSize } = architecture;
  const { qkvBias = false, attentionOutputBias = false, mlpBias = false, qkNorm = false } = options;
  const layer = `model.layers.${index}`;
  const attention = `${layer}.self_attn`;
  return {
    attention: {
      norm: norm(`${layer}.input_layernorm`, hiddenSize),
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
    },
    mlp: {
      norm: norm(`${layer}.post_attention_layernorm`, hiddenSize),
      gate: linear(`${layer}.mlp.gate_proj`, intermediateSize, hiddenSize, mlpBias),
      up: linear(`${layer}.mlp.up_proj`, intermediateSize, hiddenSize, mlpBias),
      down: linear(`${layer}.mlp.down_proj`, hiddenSize, intermediateSize, mlpBias),
    },
  };
}

/**
 * What stands for a spec in a fingerprint. Version 3 of converted models describes a stack of like dense layers by its
 * architecture and `LayerOptions`, with the keys in this order. Any other spec is taken whole, so nothing is missed.
 */
export function identityOf(spec: DecoderSpec): object {
  const { architecture } = spec;
  const { attention, mlp } = spec.layers[0]!;
  const options: LayerOptions = {
    qkvBias: "bias" in attention.qkv[0],
    attentionOutputBias: "bias" in attention.output,
    mlpBias: "bias" in mlp.down,
    qkNorm: "qkNorms" in attention,
  };
  const uniform = decoder(architecture, (index) => denseLayer(architecture, index, options));
  const { multimodal, ...sizes } = architecture;
  return isDeepStrictEqual(spec, uniform) ? { ...sizes, ...options, multimodal } : spec;
}

function norm(module: string, width: number): TensorSpec {
  return { name: `${module}.weight`, shape: [width] };
}
