import { readFileSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Checkpoint } from "../../src/model/checkpoint.js";
import { type Dtype, encodeSafetensors, type TestTensor } from "./safetensors-writer.js";

type Config = Record<string, unknown>;

const CONFIGS: { common: Config; models: Record<string, Config> } = JSON.parse(
  readFileSync(new URL("../fixtures/reference/tiny-configs.json", import.meta.url), "utf8"),
);

export interface TinyCheckpointOptions {
  /** A name in `tiny-configs.json`. */
  model?: string;
  /** Replaces values of its config. The tensors follow suit. */
  config?: Config;
  dtype?: Dtype;
  shards?: number;
  /** The reference logits are for seed 0. */
  seed?: number;
  /** Changes the tensors before they are written. */
  edit?: (tensors: Map<string, TestTensor>) => void;
}

export function tinyConfig(model: string, overrides: Config = {}): Config {
  return { ...CONFIGS.common, ...CONFIGS.models[model], ...overrides };
}

/** Writes the config and weights of a two-layer model into `directory`. It has no tokenizer. */
export async function writeTinyCheckpoint(directory: string, options: TinyCheckpointOptions = {}): Promise<Checkpoint> {
  const { model = "llama-tied", dtype = "BF16", shards = 1, seed = 0 } = options;
  const config = tinyConfig(model, options.config);
  const tensors = new Map<string, TestTensor>();
  for (const [name, shape] of tensorShapes(config)) {
    tensors.set(name, { dtype, shape, values: tinyWeights(name, shape[0]! * (shape[1] ?? 1), seed) });
  }
  options.edit?.(tensors);

  await mkdir(directory, { recursive: true });
  await writeFile(join(directory, "config.json"), JSON.stringify(config));
  const fileOf = (index: number): string =>
    shards === 1 ? "model.safetensors" : `model-${(index % shards) + 1}-of-${shards}.safetensors`;
  for (let shard = 0; shard < shards; shard++) {
    const own = [...tensors].filter((_, index) => index % shards === shard);
    await writeFile(join(directory, fileOf(shard)), encodeSafetensors(new Map(own)));
  }
  if (shards > 1) {
    const weightMap = Object.fromEntries([...tensors.keys()].map((name, index) => [name, fileOf(index)]));
    await writeFile(join(directory, "model.safetensors.index.json"), JSON.stringify({ weight_map: weightMap }));
  }
  return { name: model, directory, revision: undefined };
}

/** `make_reference.py` has the same formula. Every value is exact in bf16 and f16, so the dtype changes no logit. */
export function tinyWeights(name: string, count: number, seed: number): Float32Array {
  const key = Buffer.from(name).reduce((hash, byte) => (Math.imul(hash, 31) + byte) | 0, seed);
  const isNorm = /(norm\.weight|layer_scalar)$/.test(name);
  return Float32Array.from({ length: count }, (_, index) => {
    let bits = Math.imul(index, 0x9e3779b1) + key;
    bits = Math.imul(bits ^ (bits >>> 15), 0x2c1b3c6d);
    bits = Math.imul(bits ^ (bits >>> 12), 0x297a2d39);
    const level = (bits >>> 24) - 128;
    return isNorm ? 1 + (level >> 1) / 128 : level / 512;
  });
}

function* tensorShapes(config: Config): Generator<[string, number[]]> {
  const size = (field: string, fallback?: number): number => Number(config[field] ?? fallback);
  const [hidden, inner, heads] = [size("hidden_size"), size("intermediate_size"), size("num_attention_heads")];
  const isQwen2 = config.model_type === "qwen2";
  const isQwen3 = config.model_type === "qwen3";
  const headSize = size("head_dim", isQwen3 ? 128 : hidden / heads);
  const kvWidth = size("num_key_value_heads", heads) * headSize;
  const linears: [string, number, number, unknown][] = [
    ["self_attn.q_proj", heads * headSize, hidden, isQwen2 || config.attention_bias],
    ["self_attn.k_proj", kvWidth, hidden, isQwen2 || config.attention_bias],
    ["self_attn.v_proj", kvWidth, hidden, isQwen2 || config.attention_bias],
    ["self_attn.o_proj", hidden, heads * headSize, config.attention_bias],
    ["mlp.gate_proj", inner, hidden, config.mlp_bias],
    ["mlp.up_proj", inner, hidden, config.mlp_bias],
    ["mlp.down_proj", hidden, inner, config.mlp_bias],
  ];

  yield ["model.embed_tokens.weight", [size("vocab_size"), hidden]];
  yield ["model.norm.weight", [hidden]];
  if (!config.tie_word_embeddings) yield ["lm_head.weight", [size("vocab_size"), hidden]];
  for (let index = 0; index < size("num_hidden_layers"); index++) {
    const layer = `model.layers.${index}`;
    for (const norm of ["input_layernorm", "post_attention_layernorm"]) yield [`${layer}.${norm}.weight`, [hidden]];
    for (const norm of isQwen3 ? ["q_norm", "k_norm"] : []) yield [`${layer}.self_attn.${norm}.weight`, [headSize]];
    for (const [module, outputs, inputs, biased] of linears) {
      yield [`${layer}.${module}.weight`, [outputs, inputs]];
      if (biased) yield [`${layer}.${module}.bias`, [outputs]];
    }
  }
}
