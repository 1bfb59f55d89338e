import { type Linear, linear } from "../decoder-spec.js";
import {
  attentionBiases,
  decoder,
  denseLayer,
  experts,
  type Family,
  inLayer,
  layerWindows,
  WINDOW_OPTIONS,
} from "./parts.js";

export const gptOss: Family = {
  className: "GptOssForCausalLM",
  defaults: {
    max_position_embeddings: 131_072,
    num_key_value_heads: 8,
    head_dim: 64,
    rms_norm_eps: 1e-5,
    attention_bias: true,
    sliding_window: 128,
    rope_theta: 150_000,
    rope_parameters: { rope_type: "yarn", factor: 32, truncate: false, original_max_position_embeddings: 4096 },
  },
  reads: [...WINDOW_OPTIONS, "quantization_config"],
  describe(architecture, config) {
    const { hiddenSize, intermediateSize, heads } = architecture;
    config.section("quantization_config", (quantization) => quantization.requireNeutral({ quant_method: "mxfp4" }));
    const windows = layerWindows(config, architecture, (index) => index % 2 === 0);
    const clampedSwiglu = { alpha: config.positive("swiglu_alpha", 1.702), limit: config.positive("swiglu_limit", 7) };
    return decoder(architecture, (index) => {
      const sinks = { name: inLayer(index, "self_attn.sinks"), shape: [heads] };
      const usual = experts(inLayer(index, "mlp"), architecture, intermediateSize, config);
      const router = linear(inLayer(index, "mlp.router"), usual.router.weight.shape[0]!, hiddenSize, true);
      const [gateUp, down] = [biased(usual.gateUp), biased(usual.down)];
      return {
        ...denseLayer(architecture, index, attentionBiases(config), { window: windows[index], sinks }),
        mlp: undefined,
        experts: { ...usual, router, gateUp, down, separateNames: undefined, interleaved: true, clampedSwiglu },
      };
    });
  },
};

function biased({ weight }: Linear): Linear {
  return { weight, bias: { name: `${weight.name}_bias`, shape: weight.shape.slice(0, 2) } };
}
