import { allBiases, decoder, denseLayer, type Family } from "./parts.js";

export const llama: Family = {
  className: "LlamaForCausalLM",
  defaults: { max_position_embeddings: 2048 },
  nestedDefaults: {
    vocab_size: 32_000,
    hidden_size: 4096,
    intermediate_size: 11_008,
    num_hidden_layers: 32,
    num_attention_heads: 32,
  },
  describe: (architecture, config) =>
    decoder(architecture, (index) => denseLayer(architecture, index, allBiases(config))),
};
