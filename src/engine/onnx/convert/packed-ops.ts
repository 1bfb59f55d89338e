// The names by which the packed graph and the operators in ../cpu meet. Those with a cache take a layer's index second.
import { isDeepStrictEqual } from "node:util";
import type { AttentionSpec, DecoderSpec } from "../../../model/decoder-spec.js";
import { CUSTOM_DOMAIN } from "../c-api/custom-op.js";
import { attentionAttributes } from "./decoder-layers.js";

/** From a layer's channels and its kernel, gives their causal convolution. */
export const CONVOLUTION_OP = "PackedConvolution";
/** From queries, and then keys, values, log decays and update rates, gives what the queries read of the state. */
export const DELTA_RULE_OP = "PackedDeltaRule";
/** ONNX Runtime's own rounds a value differently with its place in a batch. */
export const SOFTPLUS_OP = "Softplus";
/** From the input of a product and that product's index, gives what each token's adapter adds to its result. */
export const LORA_OP = "PackedLora";

/**
 * From packed projections, and then any rotary tables and any sinks, gives the attended values. Layers that attend
 * alike have one operator, named for the first of them.
 */
export function attentionOpName({ layers }: DecoderSpec, attention: AttentionSpec): string {
  const kindOf = (own: AttentionSpec): unknown => [
    attentionAttributes(own, true),
    own.headSize,
    own.rope?.dimensions,
    !own.sinks,
  ];
  return `PackedAttention${layers.findIndex((layer) => layer.attention && isDeepStrictEqual(kindOf(layer.attention), kindOf(attention)))}`;
}

export function qualified(name: string): string {
  return `${CUSTOM_DOMAIN}:${name}`;
}
