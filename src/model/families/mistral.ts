import { decoder, denseLayer, type Family, layerWindows, WINDOW_OPTIONS } from "./parts.js";

export const mistral: Family = {
  className: "MistralForCausalLM",
  defaults: { max_position_embeddings: 131_072, num_key_value_heads: 8, sliding_window: 4096 },
  nestedDefaults: {
    vocab_size: 32_000,
    hidden_size: 4096,
    intermediate_size: 14_336,
    num_hidden_layers: 32,
    num_attention_heads: 32,
  },
  reads: WINDOW_OPTIONS,
  describe(architecture, config) {
    const windows = layerWindows(config, architecture, () => true);
    return decoder(architecture, (index) => denseLayer(architecture, index, {}, { window: windows[index] }));
  },
};

/** The name that `transformers` gives a Mistral with `layer_types`. */
export const ministral: Family = { ...mistral, className: "MinistralForCausalLM" };
