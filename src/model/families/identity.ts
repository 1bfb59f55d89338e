import { isDeepStrictEqual } from "node:util";
import type { DecoderSpec } from "../decoder-spec.js";
import { decoder, denseLayer, type LayerOptions } from "./parts.js";

/**
 * What stands for a spec in a fingerprint. Version 3 of converted models describes a stack of like dense layers by its
 * architecture and `LayerOptions`, with the keys in this order. Any other spec is taken whole, so nothing is missed.
 */
export function identityOf(spec: DecoderSpec): object {
  const options = denseStackOptions(spec);
  const { multimodal, ...sizes } = spec.architecture;
  return options ? { ...sizes, ...options, multimodal } : spec;
}

/** Undefined unless every layer is Llama's, with the same options. */
export function denseStackOptions(spec: DecoderSpec): LayerOptions | undefined {
  const { architecture } = spec;
  const { attention, mlp } = spec.layers[0]!;
  if (!attention || !mlp) return undefined;
  const options = {
    qkvBias: "bias" in attention.qkv[0]!,
    attentionOutputBias: "bias" in attention.output,
    mlpBias: "bias" in mlp.down,
    qkNorm: "qkNorms" in attention,
  };
  const uniform = decoder(architecture, (index) => denseLayer(architecture, index, options));
  return isDeepStrictEqual(spec, uniform) ? options : undefined;
}
