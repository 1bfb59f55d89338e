import { decoder, denseLayer, type Family } from "./parts.js";

export const llama: Family = {
  className: "LlamaForCausalLM",
  defaults: { contextLength: 2048 },
  nestedDefaults: {
    vocab_size: 32_000,
    hidden_size: 4096,
    intermediate_size: 11_008,
    num_hidden_layers: 32,
    num_attention_heads: 32,
  },
  describe(architecture, config) {
    const bias = config.flag("attention_bias");
    const options = { qkvBias: bias, attentionOutputBias: bias, mlpBias: config.flag("mlp_bias") };
    return decoder(architecture, (index) => denseLayer(architecture, index, options));
  },
};
