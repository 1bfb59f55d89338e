import { allBiases, decoder, denseLayer, type Family, layerWindows, WINDOW_OPTIONS } from "./parts.js";

/** Llama, but that some layers see no positions. */
export const smollm3: Family = {
  className: "SmolLM3ForCausalLM",
  defaults: {
    max_position_embeddings: 32_768,
    num_key_value_heads: 4,
    rope_theta: 2_000_000,
    tie_word_embeddings: true,
  },
  reads: WINDOW_OPTIONS,
  describe(architecture, config) {
    // Despite its name, the list has a 1 for each layer that does have a rope.
    const listed = config.list("no_rope_layers", architecture.layers, (items, item) => items.choice(item, [0, 1]));
    const interval = config.size("no_rope_layer_interval", 4);
    const rotates = (index: number): boolean => (listed ? listed[index] === 1 : (index + 1) % interval !== 0);
    const windows = layerWindows(config, architecture, (index) => config.flag("use_sliding_window") && !rotates(index));
    return decoder(architecture, (index) => {
      const rope = rotates(index) ? architecture.rope : undefined;
      return denseLayer(architecture, index, allBiases(config), { rope, window: windows[index] });
    });
  },
};
