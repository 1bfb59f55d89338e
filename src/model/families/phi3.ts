import { linear } from "../decoder-spec.js";
import { decoder, denseLayer, type Family, inLayer, readWindow } from "./parts.js";

/** Phi-3, Phi-3.5-mini, Phi-4 and Phi-4-mini. Their checkpoints hold the projections of a block as one matrix. */
export const phi3: Family = {
  className: "Phi3ForCausalLM",
  defaults: { max_position_embeddings: 4096, original_max_position_embeddings: 4096, rms_norm_eps: 1e-5 },
  reads: ["sliding_window", "partial_rotary_factor"],
  describe(architecture, config) {
    const { hiddenSize, intermediateSize, heads, kvHeads, headSize } = architecture;
    return decoder(architecture, (index) => {
      const qkv = [linear(inLayer(index, "self_attn.qkv_proj"), (heads + 2 * kvHeads) * headSize, hiddenSize, false)];
      const gateUp = [linear(inLayer(index, "mlp.gate_up_proj"), 2 * intermediateSize, hiddenSize, false)];
      const layer = denseLayer(architecture, index, {}, { qkv, window: readWindow(config, architecture) });
      return { ...layer, mlp: { ...layer.mlp, gateUp } };
    });
  },
};
