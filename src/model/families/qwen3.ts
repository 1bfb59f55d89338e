import { decoder, denseLayer, type Family } from "./parts.js";
import { qwen2 } from "./qwen2.js";

export const qwen3: Family = {
  ...qwen2,
  className: "Qwen3ForCausalLM",
  defaults: { contextLength: 32_768, headSize: 128 },
  describe(architecture, config) {
    const bias = config.flag("attention_bias");
    const options = { qkvBias: bias, attentionOutputBias: bias, qkNorm: true };
    return decoder(architecture, (index) => denseLayer(architecture, index, options));
  },
};
