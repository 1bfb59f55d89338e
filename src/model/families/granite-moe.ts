import type { Linear } from "../decoder-spec.js";
import { granite } from "./granite.js";
import { experts, type Family, inLayer } from "./parts.js";

export const graniteMoe: Family = {
  ...granite,
  className: "GraniteMoeForCausalLM",
  describe(architecture, config) {
    const dense = granite.describe(architecture, config);
    const layers = dense.layers.map((layer, index) => {
      const module = inLayer(index, "block_sparse_moe");
      const usual = experts(module, architecture, architecture.intermediateSize, config);
      const named = ({ weight }: Linear, name: string): Linear => ({
        weight: { ...weight, name: `${module}.${name}.weight` },
      });
      const tensors = {
        router: named(usual.router, "router.layer"),
        gateUp: named(usual.gateUp, "input_linear"),
        down: named(usual.down, "output_linear"),
      };
      return { ...layer, mlp: undefined, experts: { ...usual, ...tensors } };
    });
    return { ...dense, layers };
  },
};
