import { linear } from "../decoder-spec.js";
import { experts, type Family, gatedMlp, inLayer } from "./parts.js";
import { qwen3_5 } from "./qwen3.5.js";

/** Beside the experts that a token chooses, it goes through one that all tokens share. */
export const qwen3_5Moe: Family = {
  ...qwen3_5,
  className: "Qwen3_5MoeForCausalLM",
  // No layer has this size, so its configs leave it out.
  defaults: { ...qwen3_5.defaults, intermediate_size: 512 },
  describe(architecture, config) {
    const { hiddenSize } = architecture;
    const [width, sharedWidth] = [config.size("moe_intermediate_size"), config.size("shared_expert_intermediate_size")];
    const dense = qwen3_5.describe(architecture, config);
    const layers = dense.layers.map((layer, index) => ({
      ...layer,
      experts: experts(inLayer(index, "mlp"), architecture, width, config),
      mlp: {
        ...gatedMlp(inLayer(index, "mlp.shared_expert"), hiddenSize, sharedWidth),
        outputGate: linear(inLayer(index, "mlp.shared_expert_gate"), 1, hiddenSize, false),
      },
    }));
    return { ...dense, layers };
  },
};
