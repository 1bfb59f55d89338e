import { attentionBiases, decoder, denseLayer, experts, type Family, inLayer, readWindow } from "./parts.js";

export const qwen3Moe: Family = {
  className: "Qwen3MoeForCausalLM",
  defaults: { max_position_embeddings: 32_768, sliding_window: 4096, num_key_value_heads: 4 },
  reads: ["sliding_window"],
  describe(architecture, config) {
    const options = { ...attentionBiases(config), qkNorm: true };
    const window = config.flag("use_sliding_window") ? readWindow(config, architecture) : undefined;
    const [width, step] = [config.size("moe_intermediate_size"), config.size("decoder_sparse_step", 1)];
    const denseOnes = [config.values.mlp_only_layers].flat();
    return decoder(architecture, (index) => {
      const layer = denseLayer(architecture, index, options, { window });
      if (denseOnes.includes(index) || (index + 1) % step !== 0) return layer;
      const own = experts(inLayer(index, "mlp"), architecture, width, config);
      return { ...layer, mlp: undefined, experts: { ...own, renormalizes: config.flag("norm_topk_prob") } };
    });
  },
};
