import type { Config } from "../config-fields.js";
import type { Architecture, DecoderSpec, LayerSpec } from "../decoder-spec.js";
import {
  attentionBiases,
  decoder,
  denseLayer,
  type Family,
  inLayer,
  layerWindows,
  norm,
  WINDOW_OPTIONS,
} from "./parts.js";

/** What `gemmaDecoder` reads. The activation is `hidden_activation`, and older configs keep an unused `hidden_act`. */
export const GEMMA_OPTIONS = [...WINDOW_OPTIONS, "hidden_act", "final_logit_softcapping"];
export const GEMMA_DEFAULTS = { num_key_value_heads: 4, head_dim: 256, tie_word_embeddings: true };

export const gemma2: Family = {
  className: "Gemma2ForCausalLM",
  defaults: {
    ...GEMMA_DEFAULTS,
    max_position_embeddings: 8192,
    sliding_window: 4096,
    final_logit_softcapping: 30,
    attn_logit_softcapping: 50,
  },
  reads: [...GEMMA_OPTIONS, "attn_logit_softcapping"],
  describe(architecture, config) {
    const windows = layerWindows(config, architecture, (index) => index % 2 === 0);
    const scale = config.positive("query_pre_attn_scalar", 256) ** -0.5;
    const scoreCap = config.optional("attn_logit_softcapping");
    const spec = gemmaDecoder(architecture, config, (index) =>
      denseLayer(architecture, index, attentionBiases(config), { window: windows[index], scale, scoreCap }),
    );
    return { ...spec, zeroCenteredNorms: true };
  },
};

/** Gives layers what every Gemma's have: GeGLU, and a norm on both sides of each block. */
export function gemmaDecoder(
  architecture: Architecture,
  config: Config,
  layerAt: (index: number) => LayerSpec,
): DecoderSpec {
  const { hiddenSize } = architecture;
  config.requireNeutral({ hidden_activation: "gelu_pytorch_tanh" });
  const spec = decoder(architecture, (index) => {
    const layer = layerAt(index);
    const normOf = (name: string): LayerSpec["mlpNorm"] => norm(inLayer(index, `${name}_layernorm`), hiddenSize);
    return {
      ...layer,
      mlpNorm: normOf("pre_feedforward"),
      mlp: { ...layer.mlp!, activation: "gelu" },
      postNorms: [normOf("post_attention"), normOf("post_feedforward")],
    };
  });
  return { ...spec, embeddingScale: Math.sqrt(hiddenSize), logitCap: config.optional("final_logit_softcapping") };
}
