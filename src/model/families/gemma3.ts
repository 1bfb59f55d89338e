import { parseLayerRope } from "../rope.js";
import { GEMMA_DEFAULTS, GEMMA_OPTIONS, gemmaDecoder } from "./gemma2.js";
import { attentionBiases, denseLayer, type Family, layersOfType, readWindow } from "./parts.js";

export const gemma3: Family = {
  className: "Gemma3ForCausalLM",
  defaults: { ...GEMMA_DEFAULTS, max_position_embeddings: 131_072, sliding_window: 4096, rope_theta: 1_000_000 },
  nestedDefaults: {
    vocab_size: 262_208,
    hidden_size: 2304,
    intermediate_size: 9216,
    num_hidden_layers: 26,
    num_attention_heads: 8,
  },
  reads: GEMMA_OPTIONS,
  readRope: (config, context) => parseLayerRope(config, false, context),
  describe(architecture, config) {
    const pattern = config.size("sliding_window_pattern", 6);
    const isLocal = layersOfType("sliding_attention", config, architecture, (index) => (index + 1) % pattern !== 0);
    const local = { window: readWindow(config, architecture), rope: parseLayerRope(config, true, architecture) };
    const options = { ...attentionBiases(config), qkNorm: true };
    const scale = config.positive("query_pre_attn_scalar", 256) ** -0.5;
    const spec = gemmaDecoder(architecture, config, (index) =>
      denseLayer(architecture, index, options, { scale, ...(isLocal[index] && local) }),
    );
    return { ...spec, zeroCenteredNorms: true };
  },
};
