import type { Config } from "../config-fields.js";
import type { Architecture } from "../decoder-spec.js";
import { decoder, denseLayer, type Family, layerWindows, WINDOW_OPTIONS } from "./parts.js";

export const qwen2: Family = {
  className: "Qwen2ForCausalLM",
  defaults: { max_position_embeddings: 32_768, sliding_window: 4096 },
  nestedDefaults: {
    vocab_size: 151_936,
    hidden_size: 4096,
    intermediate_size: 22_016,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    num_key_value_heads: 32,
  },
  reads: WINDOW_OPTIONS,
  describe(architecture, config) {
    const windows = qwenWindows(config, architecture);
    return decoder(architecture, (index) =>
      denseLayer(architecture, index, { qkvBias: true }, { window: windows[index] }),
    );
  },
};

/** The config carries a window that applies only when switched on, and only from `max_window_layers` up. */
export function qwenWindows(config: Config, architecture: Architecture): (number | undefined)[] {
  if (!config.flag("use_sliding_window")) return [];
  return layerWindows(config, architecture, (index) => index >= Number(config.values.max_window_layers ?? 28));
}
