import { decoder, denseLayer, experts, type Family, inLayer, readWindow } from "./parts.js";

export const mixtral: Family = {
  className: "MixtralForCausalLM",
  defaults: { max_position_embeddings: 131_072, num_key_value_heads: 8, rms_norm_eps: 1e-5, rope_theta: 1_000_000 },
  reads: ["sliding_window"],
  describe: (architecture, config) =>
    decoder(architecture, (index) => {
      const module = inLayer(index, "block_sparse_moe");
      const apart = (name: string): string => `${module}.experts.#.${name}.weight`;
      return {
        ...denseLayer(architecture, index, {}, { window: readWindow(config, architecture) }),
        mlp: undefined,
        experts: {
          ...experts(module, architecture, architecture.intermediateSize, config),
          separateNames: [apart("w1"), apart("w3"), apart("w2")],
        },
      };
    }),
};
