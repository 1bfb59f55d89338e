import { allBiases, decoder, denseLayer, type Family } from "./parts.js";

/** Llama with four multipliers. */
export const granite: Family = {
  className: "GraniteForCausalLM",
  defaults: { max_position_embeddings: 2048 },
  describe(architecture, config) {
    const scale = config.positive("attention_multiplier", 1);
    return {
      ...decoder(architecture, (index) => denseLayer(architecture, index, allBiases(config), { scale })),
      embeddingScale: config.positive("embedding_multiplier", 1),
      residualScale: config.positive("residual_multiplier", 1),
      logitScale: 1 / config.positive("logits_scaling", 1),
    };
  },
};
