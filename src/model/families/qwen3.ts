import { attentionBiases, decoder, denseLayer, type Family } from "./parts.js";
import { qwen2, qwenWindows } from "./qwen2.js";

export const qwen3: Family = {
  ...qwen2,
  className: "Qwen3ForCausalLM",
  defaults: { ...qwen2.defaults, head_dim: 128 },
  describe(architecture, config) {
    const options = { ...attentionBiases(config), qkNorm: true };
    const windows = qwenWindows(config, architecture);
    return decoder(architecture, (index) => denseLayer(architecture, index, options, { window: windows[index] }));
  },
};
