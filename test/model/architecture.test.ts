import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { mediaKindsOf, readDecoderSpec } from "../../src/model/architecture.js";
import { identityOf } from "../../src/model/families/identity.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { tinyConfig } from "../support/tiny-checkpoint.js";

type Config = Record<string, unknown>;

const LLAMA3 = { factor: 32, low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 8192 };

/** Gives the values that stand for the model in its fingerprint. */
async function readText(text: string) {
  const folder = scratchFolder();
  await writeFile(join(folder, "config.json"), text);
  return identityOf(await readDecoderSpec(folder));
}

const read = (model: string, config: Config = {}) => readText(JSON.stringify(tinyConfig(model, config)));

test("reads a config, with a byte order mark and Windows line ends", async () => {
  const text = `\uFEFF${JSON.stringify(tinyConfig("qwen3"), undefined, 2).replaceAll("\n", "\r\n")}`;
  expect(await readText(text)).toEqual({
    family: "qwen3",
    vocabSize: 100,
    contextLength: 256,
    layers: 2,
    hiddenSize: 64,
    intermediateSize: 96,
    heads: 4,
    kvHeads: 2,
    headSize: 32,
    normEpsilon: 1e-6,
    rope: { theta: 1_000_000 },
    tiedEmbeddings: true,
    qkvBias: false,
    attentionOutputBias: false,
    mlpBias: false,
    qkNorm: true,
  });
});

test.each<Config>([
  { rope_theta: 500, rope_scaling: { rope_type: "llama3", ...LLAMA3 } },
  { rope_theta: 500, rope_scaling: { type: "llama3", ...LLAMA3 } },
  { rope_parameters: { rope_type: "llama3", rope_theta: 500, ...LLAMA3 } },
])("every spelling of Llama 3 scaling means the same (%#)", async (config) => {
  const llama3 = { factor: 32, lowFrequencyFactor: 1, highFrequencyFactor: 4, originalContextLength: 8192 };
  expect((await read("llama-tied", config)).rope).toEqual({ theta: 500, llama3 });
});

test.each<[string, Config]>([
  ["llama-tied", { architectures: undefined }],
  ["llama-tied", { hidden_act: "silu", partial_rotary_factor: 1, quantization_config: null, pretraining_tp: 2 }],
  ["llama-tied", { sliding_window: 256 }],
  ["qwen2", { use_sliding_window: true, max_window_layers: 2 }],
  ["qwen2", { use_sliding_window: true, sliding_window: null }],
])("%s is unchanged by %j", async (model, config) => {
  expect(await read(model, config)).toEqual(await read(model));
});

test.each<[string, Config, string]>([
  ["llama-tied", { architectures: ["GPT2LMHeadModel"] }, 'architectures "GPT2LMHeadModel" is not supported'],
  ["qwen3", { architectures: ["Qwen3ForSequenceClassification"] }, "Qwen3ForSequenceClassification"],
  ["llama-tied", { architectures: null, model_type: "constructor" }, 'model_type "constructor" is not supported'],
  ["llama-tied", { model_type: "granite" }, 'model_type "granite" is not supported'],
  ["llama-tied", { hidden_act: "gelu" }, 'hidden_act "gelu" is not supported'],
  ["llama-tied", { quantization_config: { bits: 4 } }, 'quantization_config {"bits":4} is not supported'],
  ["llama-tied", { partial_rotary_factor: 0.5 }, "partial_rotary_factor 0.5 is not supported"],
  ["llama-tied", { rope_interleaved: true }, "rope_interleaved true is not supported"],
  ["llama-tied", { rope_scaling: { type: "dynamic", factor: 2 } }, 'rope_scaling.rope_type "dynamic"'],
  ["llama-tied", { rope_scaling: { factor: 2 } }, "rope_scaling.factor 2 is not supported"],
  ["llama-tied", { rope_scaling: { rope_type: "llama3" } }, "rope_scaling.low_freq_factor must be a positive"],
  ["llama-tied", { rope_scaling: "yarn" }, 'rope_scaling must be an object, got "yarn"'],
  ["qwen3", { rope_parameters: { partial_rotary_factor: 0.25 } }, "rope_parameters.partial_rotary_factor 0.25"],
  ["qwen3", { rope_parameters: { mrope_section: [1, 2] } }, "rope_parameters.mrope_section [1,2]"],
  ["llama-tied", { layer_types: ["full_attention", "sliding_attention"] }, 'layer_types "sliding_attention"'],
  ["llama-tied", { sliding_window: 255 }, "sliding_window 255 is not supported"],
  ["llama-tied", { head_dim: 24 }, "head_dim 24 is not supported"],
  ["llama-tied", { num_key_value_heads: 3 }, "num_key_value_heads must divide the 4 attention heads, got 3"],
  ["llama-tied", { num_hidden_layers: 1e9 }, "num_hidden_layers must be an integer from 1 to 1024, got 1000000000"],
  ["llama-tied", { vocab_size: undefined }, "vocab_size must be an integer from 1 to 1048576, got nothing"],
  ["llama-tied", { tie_word_embeddings: "false" }, 'tie_word_embeddings must be true or false, got "false"'],
])("refuses %s with %j", async (model, config, message) => {
  const refusal = { name: "StatorError", message: expect.stringContaining(message) };
  await expect(read(model, config)).rejects.toMatchObject(refusal);
});

test.each(["", "{", "[]", "null"])("names the file when it holds %j", async (text) => {
  await expect(readText(text)).rejects.toThrow(/cannot read .*config\.json/);
});

test("fills in what a multimodal checkpoint's text_config leaves out", async () => {
  const llava = { model_type: "llava", text_config: { max_position_embeddings: 4096, vocab_size: 32_064 } };
  expect(await readText(JSON.stringify(llava))).toMatchObject({
    family: "llama",
    multimodal: "llava",
    vocabSize: 32_064,
    layers: 32,
    hiddenSize: 4096,
    intermediateSize: 11_008,
    kvHeads: 32,
  });
  const audio = { architectures: ["Qwen2AudioForConditionalGeneration"], text_config: { intermediate_size: 11_008 } };
  expect(await readText(JSON.stringify(audio))).toMatchObject({ family: "qwen2", vocabSize: 151_936, qkvBias: true });
});

test.each<[Config, string]>([
  [{ text_config: { model_type: "granite" } }, 'text_config.model_type "granite" is not supported'],
  [{ text_config: { hidden_act: "gelu" } }, 'text_config.hidden_act "gelu" is not supported'],
  [{ quantization_config: { bits: 4 } }, 'quantization_config {"bits":4} is not supported'],
])("refuses LLaVA with %j", async (config, message) => {
  await expect(readText(JSON.stringify({ model_type: "llava", ...config }))).rejects.toThrow(message);
});

test.each<[Config, string[]]>([
  [{ architectures: ["SmolVLMForConditionalGeneration"] }, ["image", "video"]],
  [{ model_type: "qwen2_audio" }, ["audio"]],
  [{ architectures: ["LlamaForCausalLM"] }, []],
  [{ architectures: 7, model_type: "constructor" }, []],
])("%j takes the media %j", async (config, kinds) => {
  const folder = scratchFolder();
  await writeFile(join(folder, "config.json"), JSON.stringify(config));
  expect(await mediaKindsOf(folder)).toEqual(kinds);
});
