import { decoder, denseLayer, type Family, readWindow } from "./parts.js";

export const ministral3: Family = {
  className: "Ministral3ForCausalLM",
  defaults: { max_position_embeddings: 262_144, num_key_value_heads: 8, head_dim: 128, rms_norm_eps: 1e-5 },
  reads: ["sliding_window", "llama_4_scaling_beta", "max_position_embeddings"],
  describe(architecture, config) {
    const queryGrowth = config.section("rope_parameters", (rope) => ({
      beta: rope.optional("llama_4_scaling_beta") ?? 0,
      period: rope.size("original_max_position_embeddings"),
    }));
    const window = readWindow(config, architecture);
    return decoder(architecture, (index) => denseLayer(architecture, index, {}, { window, queryGrowth }));
  },
};
