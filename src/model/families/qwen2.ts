import { unsupported } from "../config-fields.js";
import { decoder, denseLayer, type Family } from "./parts.js";

export const qwen2: Family = {
  className: "Qwen2ForCausalLM",
  defaults: { contextLength: 32_768 },
  nestedDefaults: {
    vocab_size: 151_936,
    hidden_size: 4096,
    intermediate_size: 22_016,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    num_key_value_heads: 32,
  },
  // The config carries a window that applies only when switched on, and only from `max_window_layers` up.
  usesWindow(config, layers) {
    if (!config.flag("use_sliding_window") || Number(config.values.max_window_layers ?? 28) >= layers) return false;
    if (config.values.sliding_window !== undefined) return true;
    throw unsupported("use_sliding_window", true, "every layer must attend to the whole context");
  },
  describe: (architecture) => decoder(architecture, (index) => denseLayer(architecture, index, { qkvBias: true })),
};
