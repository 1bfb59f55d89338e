import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Checkpoint } from "../../../../src/model/checkpoint.js";
import { encodeSafetensors, type TestTensor } from "../../../support/safetensors-writer.js";
import { readFixture } from "./reference.js";
import { seededLevels } from "./seeded.js";

type Config = Record<string, unknown>;
type Shapes = Generator<[string, number[]]>;

export const TINY_AUDIO_CONFIGS = readFixture<{
  whisper: Config;
  "qwen2-audio": Config & { audio_config: Config; text_config: Config };
}>("tiny-configs.json");

export const TINY_GENERATION_CONFIG = {
  decoder_start_token_id: 91,
  eos_token_id: 90,
  is_multilingual: true,
  lang_to_id: { "<|en|>": 92, "<|es|>": 93 },
  task_to_id: { translate: 94, transcribe: 95 },
  no_timestamps_token_id: 96,
};

/** A letter for each of Whisper's text tokens. */
const TINY_TOKENIZER = {
  decoder: { type: "ByteLevel", add_prefix_space: false, trim_offsets: false },
  model: {
    type: "BPE",
    vocab: Object.fromEntries(Array.from({ length: 90 }, (_, id) => [String.fromCharCode(33 + id), id])),
    merges: [],
  },
};

export interface TinyAudioOptions {
  /** Adds or replaces JSON files, by name. */
  files?: Record<string, Config>;
  /** Changes the tensors before they are written. */
  edit?: (tensors: Map<string, TestTensor>) => void;
}

/** Writes a two-layer model into `directory`. Qwen2-Audio has no tokenizer unless `files` brings one. */
export async function writeTinyAudioCheckpoint(
  directory: string,
  name: keyof typeof TINY_AUDIO_CONFIGS,
  options: TinyAudioOptions = {},
): Promise<Checkpoint> {
  const tensors = new Map<string, TestTensor>();
  for (const [tensor, shape] of name === "whisper" ? whisperShapes() : qwen2AudioShapes()) {
    const levels = seededLevels(
      tensor,
      shape.reduce((product, size) => product * size),
    );
    const values = levels.map((level) => (tensor.endsWith("norm.weight") ? 1 + (level >> 1) / 128 : level / 512));
    tensors.set(tensor, { dtype: "BF16", shape, values });
  }
  options.edit?.(tensors);

  await mkdir(directory, { recursive: true });
  await writeFile(join(directory, "model.safetensors"), encodeSafetensors(tensors));
  const files = {
    "config.json": TINY_AUDIO_CONFIGS[name],
    ...(name === "whisper" && { "generation_config.json": TINY_GENERATION_CONFIG, "tokenizer.json": TINY_TOKENIZER }),
    ...options.files,
  };
  for (const [file, contents] of Object.entries(files))
    await writeFile(join(directory, file), JSON.stringify(contents));
  return { name, directory, revision: undefined };
}

function* whisperShapes(): Shapes {
  const config = TINY_AUDIO_CONFIGS.whisper;
  const width = Number(config.d_model);
  yield* encoderShapes("model.encoder", config);
  yield ["model.decoder.embed_tokens.weight", [Number(config.vocab_size), width]];
  yield ["model.decoder.embed_positions.weight", [Number(config.max_target_positions), width]];
  for (let index = 0; index < Number(config.decoder_layers); index++) {
    yield* layerShapes(
      `model.decoder.layers.${index}`,
      ["self_attn", "encoder_attn"],
      width,
      Number(config.decoder_ffn_dim),
    );
  }
  yield* biased("model.decoder.layer_norm", width);
}

function* qwen2AudioShapes(): Shapes {
  const { audio_config: audio, text_config: text } = TINY_AUDIO_CONFIGS["qwen2-audio"];
  const [hidden, inner] = [Number(text.hidden_size), Number(text.intermediate_size)];
  const kvWidth = (hidden * Number(text.num_key_value_heads)) / Number(text.num_attention_heads);
  yield* encoderShapes("audio_tower", audio);
  yield* biased("multi_modal_projector.linear", hidden, Number(audio.d_model));
  yield ["language_model.model.embed_tokens.weight", [Number(text.vocab_size), hidden]];
  yield ["language_model.model.norm.weight", [hidden]];
  yield ["language_model.lm_head.weight", [Number(text.vocab_size), hidden]];
  for (let index = 0; index < Number(text.num_hidden_layers); index++) {
    const layer = `language_model.model.layers.${index}`;
    for (const norm of ["input_layernorm", "post_attention_layernorm"]) yield [`${layer}.${norm}.weight`, [hidden]];
    yield* biased(`${layer}.self_attn.q_proj`, hidden, hidden);
    for (const module of ["k_proj", "v_proj"]) yield* biased(`${layer}.self_attn.${module}`, kvWidth, hidden);
    yield [`${layer}.self_attn.o_proj.weight`, [hidden, hidden]];
    for (const module of ["gate_proj", "up_proj"]) yield [`${layer}.mlp.${module}.weight`, [inner, hidden]];
    yield [`${layer}.mlp.down_proj.weight`, [hidden, inner]];
  }
}

function* encoderShapes(encoder: string, config: Config): Shapes {
  const width = Number(config.d_model);
  yield* biased(`${encoder}.conv1`, width, Number(config.num_mel_bins), 3);
  yield* biased(`${encoder}.conv2`, width, width, 3);
  yield [`${encoder}.embed_positions.weight`, [1500, width]];
  for (let index = 0; index < Number(config.encoder_layers); index++) {
    yield* layerShapes(`${encoder}.layers.${index}`, ["self_attn"], width, Number(config.encoder_ffn_dim));
  }
  yield* biased(`${encoder}.layer_norm`, width);
}

function* layerShapes(layer: string, attentions: string[], width: number, inner: number): Shapes {
  for (const attention of attentions) {
    yield* biased(`${layer}.${attention}_layer_norm`, width);
    for (const module of ["q_proj", "v_proj", "out_proj"])
      yield* biased(`${layer}.${attention}.${module}`, width, width);
    yield [`${layer}.${attention}.k_proj.weight`, [width, width]];
  }
  yield* biased(`${layer}.final_layer_norm`, width);
  yield* biased(`${layer}.fc1`, inner, width);
  yield* biased(`${layer}.fc2`, width, inner);
}

function* biased(module: string, outputs: number, ...inputs: number[]): Shapes {
  yield [`${module}.weight`, [outputs, ...inputs]];
  yield [`${module}.bias`, [outputs]];
}
