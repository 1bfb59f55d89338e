import { invalid } from "../../common/stator-error.js";
import { Config } from "../config-fields.js";
import { type Architecture, type DecoderSpec, type LayerSpec, linear } from "../decoder-spec.js";
import { parseLayerRope } from "../rope.js";
import { GEMMA_DEFAULTS, GEMMA_OPTIONS, gemmaDecoder } from "./gemma2.js";
import {
  attentionBiases,
  denseLayer,
  type Family,
  type Heads,
  inLayer,
  layersOfType,
  norm,
  readHeads,
  readWindow,
} from "./parts.js";

const DEFAULTS = {
  ...GEMMA_DEFAULTS,
  rope_parameters: {
    full_attention: { rope_type: "proportional", partial_rotary_factor: 0.25, rope_theta: 1_000_000 },
  },
};

export const gemma4: Family = {
  className: "Gemma4ForCausalLM",
  defaults: { ...DEFAULTS, max_position_embeddings: 131_072, sliding_window: 512, hidden_size_per_layer_input: 256 },
  reads: [...GEMMA_OPTIONS, "use_bidirectional_attention", "per_layer_config"],
  readRope: (config, context) => parseLayerRope(config, true, context),
  describe(architecture, config) {
    // The runtime's experts have no GELU. Attention both ways among a picture's tokens leaves text as it is.
    config.requireNeutral({ enable_moe_block: false });
    config.choice("use_bidirectional_attention", ["vision"], "vision");
    const isLocal = layersOfType("sliding_attention", config, architecture, (index) => (index + 1) % 6 !== 0);
    isLocal[architecture.layers - 1] = false;
    const spec = gemmaDecoder(architecture, config, (index) => layerAt(architecture, config, isLocal, index));
    const unusedTensors = spec.layers.flatMap(({ attention }, index) =>
      attention!.sharedKv === undefined ? [] : ["k_", "v_"].map((start) => inLayer(index, `self_attn.${start}`)),
    );
    return withPerLayerInputs({ ...spec, unusedTensors }, config);
  },
};

export const gemma4Unified: Family = {
  ...gemma4,
  className: "Gemma4UnifiedForCausalLM",
  defaults: { ...DEFAULTS, max_position_embeddings: 262_144, sliding_window: 1024 },
};

function layerAt(architecture: Architecture, config: Config, isLocal: boolean[], index: number): LayerSpec {
  // The last layers read the keys and values of the last one of their kind that has its own.
  const shared = config.optional("num_kv_shared_layers") ?? 0;
  const owners = isLocal.slice(0, -shared || undefined);
  const sharedKv = index < owners.length ? undefined : owners.lastIndexOf(isLocal[index]!);
  if (sharedKv === -1) throw invalid("num_kv_shared_layers", "must leave a layer of each kind its own keys", shared);
  const isWide = sharedKv !== undefined && config.flag("use_double_wide_mlp");
  const sizes = {
    ...architecture,
    ...headsAt(architecture, config, isLocal[index]!, sharedKv ?? index),
    intermediateSize: architecture.intermediateSize * (isWide ? 2 : 1),
  };
  const valuesFromKeys = (!isLocal[index] && config.flag("attention_k_eq_v")) || undefined;
  const layer = denseLayer(sizes, index, { ...attentionBiases(config), qkNorm: true });
  return {
    ...layer,
    attention: {
      ...layer.attention,
      qkv: layer.attention.qkv.slice(0, sharedKv !== undefined ? 1 : valuesFromKeys ? 2 : 3),
      rope: parseLayerRope(config, isLocal[index]!, sizes),
      window: isLocal[index] ? readWindow(config, architecture) : undefined,
      scale: 1,
      normalizesValues: true,
      valuesFromKeys,
      sharedKv,
    },
    outputScale: { name: inLayer(index, "layer_scalar"), shape: [1] },
  };
}

/** The first configs give the global layers' sizes under names of their own, and later ones list them by layer. */
function headsAt(architecture: Architecture, config: Config, isLocal: boolean, index: number): Heads {
  const { per_layer_config, global_head_dim = 512, num_global_key_value_heads } = config.values;
  if (per_layer_config === undefined) {
    const num_key_value_heads = config.flag("attention_k_eq_v") ? num_global_key_value_heads : undefined;
    return readHeads(new Config(isLocal ? {} : { head_dim: global_head_dim, num_key_value_heads }), architecture);
  }
  return config.section("per_layer_config", (layers) =>
    layers.section(Object.keys(layers.values).find((key) => Number(key) === index) ?? "", (own) => {
      own.requireOnly(["head_dim", "num_key_value_heads"]);
      return readHeads(own, architecture);
    }),
  );
}

function withPerLayerInputs(spec: DecoderSpec, config: Config): DecoderSpec {
  if (config.optional("hidden_size_per_layer_input") === undefined) return spec;
  const { hiddenSize, vocabSize, layers } = spec.architecture;
  const width = config.size("hidden_size_per_layer_input");
  const rows = config.size("vocab_size_per_layer_input", 262_144);
  if (rows < vocabSize) throw invalid("vocab_size_per_layer_input", `must be at least ${vocabSize}`, rows);
  return {
    ...spec,
    perLayerEmbedding: {
      table: { name: "model.embed_tokens_per_layer.weight", shape: [rows, layers * width] },
      projection: linear("model.per_layer_model_projection", layers * width, hiddenSize, false),
      norm: norm("model.per_layer_projection_norm", width),
    },
    layers: spec.layers.map((layer, index) => ({
      ...layer,
      perLayerInput: {
        gate: linear(inLayer(index, "per_layer_input_gate"), width, hiddenSize, false),
        projection: linear(inLayer(index, "per_layer_projection"), hiddenSize, width, false),
        norm: norm(inLayer(index, "post_per_layer_input_norm"), hiddenSize),
      },
    })),
  };
}
