import { invalid } from "../../common/stator-error.js";
import type { Config } from "../config-fields.js";
import { type Architecture, type DeltaNetSpec, type Linear, linear } from "../decoder-spec.js";
import { attentionBiases, decoder, denseLayer, type Family, inLayer, layersOfType, norm } from "./parts.js";

/** Qwen3.5 and the releases that share its class. Most of its layers have linear attention. */
export const qwen3_5: Family = {
  className: "Qwen3_5ForCausalLM",
  defaults: { max_position_embeddings: 32_768, head_dim: 256, partial_rotary_factor: 0.25 },
  // For text, the three axes of a multimodal rope have one position, so it is the plain rope.
  reads: ["layer_types", "partial_rotary_factor", "mrope_section", "mrope_interleaved"],
  describe(architecture, config) {
    config.requireNeutral({ attn_output_gate: true });
    config.choice("output_gate_type", ["swish", "silu"], "swish");
    const { hiddenSize, heads, headSize } = architecture;
    const interval = config.size("full_attention_interval", 4);
    const isLinear = layersOfType("linear_attention", config, architecture, (index) => (index + 1) % interval !== 0);
    const spec = decoder(architecture, (index) => {
      const { attention, ...layer } = denseLayer(architecture, index, { ...attentionBiases(config), qkNorm: true });
      if (isLinear[index]) return { ...layer, linearAttention: deltaNet(architecture, config, index) };
      const query = linear(
        inLayer(index, "self_attn.q_proj"),
        2 * heads * headSize,
        hiddenSize,
        config.flag("attention_bias"),
      );
      return { ...layer, attention: { ...attention, qkv: attention.qkv.with(0, query), gatesHeads: true } };
    });
    return { ...spec, zeroCenteredNorms: true, unusedTensors: ["mtp.", "model.visual."] };
  },
};

function deltaNet({ hiddenSize }: Architecture, config: Config, index: number): DeltaNetSpec {
  const [keyHeads, keySize] = [config.size("linear_num_key_heads", 16), config.size("linear_key_head_dim", 128)];
  const [valueHeads, valueSize] = [
    config.size("linear_num_value_heads", 32),
    config.size("linear_value_head_dim", 128),
  ];
  if (valueHeads % keyHeads !== 0) {
    throw invalid("linear_num_key_heads", `must divide the ${valueHeads} value heads`, keyHeads);
  }
  const module = inLayer(index, "linear_attn");
  const channels = 2 * keyHeads * keySize + valueHeads * valueSize;
  const input = (name: string, outputs: number): Linear =>
    linear(`${module}.in_proj_${name}`, outputs, hiddenSize, false);
  return {
    keyHeads,
    keySize,
    valueHeads,
    valueSize,
    qkv: input("qkv", channels),
    convolution: { name: `${module}.conv1d.weight`, shape: [channels, 1, config.size("linear_conv_kernel_dim", 4)] },
    updateRate: input("b", valueHeads),
    timeStep: input("a", valueHeads),
    timeStepBias: { name: `${module}.dt_bias`, shape: [valueHeads] },
    logDecayRate: { name: `${module}.A_log`, shape: [valueHeads] },
    headNorm: norm(`${module}.norm`, valueSize),
    headGate: input("z", valueHeads * valueSize),
    output: linear(`${module}.out_proj`, hiddenSize, valueHeads * valueSize, false),
  };
}
