import { open, readFile } from "node:fs/promises";
import { join } from "node:path";
import { cachedConversion } from "../../src/engine/onnx/convert/conversion-cache.js";
import { openCheckpoint } from "../../src/model/checkpoint.js";
import { listTensors, readSlices, weightFiles } from "../../src/model/safetensors.js";

const ALIGNMENT = 32;
const TYPES = { u32: 4, i32: 5, f32: 6, bool: 7, string: 8, array: 9 };
const [NORMAL_TOKEN, CONTROL_TOKEN] = [1, 3];
const TENSOR_NAMES = [
  ["model.embed_tokens", "token_embd"],
  ["model.norm", "output_norm"],
  ["model.layers", "blk"],
  ["input_layernorm", "attn_norm"],
  ["post_attention_layernorm", "ffn_norm"],
  ["self_attn.o_proj", "attn_output"],
  [/self_attn\.(\w)_proj/, "attn_$1"],
  [/mlp\.(\w+)_proj/, "ffn_$1"],
] as const;

/** The path of a SmolLM2 checkpoint as a GGUF in 32-bit floats. It is made once, in the converted-model cache. */
export async function ggufOf(model: string) {
  const { directory, revision } = await openCheckpoint(model, { weights: true });
  const entry = await cachedConversion(`${model.replace("/", "--")}-gguf`, `${revision} with a template`, {
    async build(folder) {
      await writeGguf(directory, join(folder, "model.gguf"));
      return "gguf";
    },
    matches: async () => false,
    warn: console.warn,
  });
  return join(entry.directory, "model.gguf");
}

async function writeGguf(directory: string, path: string) {
  const json = async (name) => JSON.parse(await readFile(join(directory, name), "utf8"));
  const config = await json("config.json");
  const metadata = metadataOf(config, await json("tokenizer.json"), await json("tokenizer_config.json"));
  const tensors = [...(await listTensors(await weightFiles(directory))).values()];
  const header = [Buffer.from("GGUF"), encode("u32", 3), u64(tensors.length), u64(metadata.length)];
  for (const [key, type, value] of metadata) {
    header.push(encode("string", key));
    if (!Array.isArray(value)) header.push(encode("u32", TYPES[type]), encode(type, value));
    else {
      const items = Buffer.concat(value.map((item) => encode(type, item)));
      header.push(encode("u32", TYPES.array), encode("u32", TYPES[type]), u64(value.length), items);
    }
  }
  let offset = 0;
  for (const { name, shape } of tensors) {
    const renamed = TENSOR_NAMES.reduce((text, [from, to]) => text.replace(from, to), name);
    // The innermost dimension comes first, and type 0 is f32.
    header.push(encode("string", renamed), encode("u32", shape.length), ...shape.toReversed().map(u64));
    header.push(encode("u32", 0), u64(offset));
    offset += aligned(shape.reduce((bytes, size) => bytes * size, 4));
  }
  const file = await open(path, "w");
  const append = (bytes: Buffer) => file.appendFile(Buffer.concat([bytes], aligned(bytes.length)));
  await append(Buffer.concat(header));
  for (const tensor of tensors) {
    const length = tensor.shape.reduce((product, size) => product * size);
    for await (const { values } of readSlices(tensor, length)) {
      const isRotated = /[qk]_proj/.test(tensor.name);
      const headSize = config.hidden_size / config.num_attention_heads;
      await append(Buffer.from((isRotated ? interleaved(values, tensor.shape, headSize) : values).buffer));
    }
  }
  await file.close();
}

function metadataOf(config, { model, added_tokens }, { chat_template }) {
  const tokens = Object.keys(model.vocab).sort((a, b) => model.vocab[a] - model.vocab[b]);
  const special = new Set(added_tokens.map(({ id }) => id));
  return [
    ["general.architecture", "string", "llama"],
    ["llama.context_length", "u32", config.max_position_embeddings],
    ["llama.embedding_length", "u32", config.hidden_size],
    ["llama.feed_forward_length", "u32", config.intermediate_size],
    ["llama.block_count", "u32", config.num_hidden_layers],
    ["llama.attention.head_count", "u32", config.num_attention_heads],
    ["llama.attention.head_count_kv", "u32", config.num_key_value_heads],
    ["llama.attention.layer_norm_rms_epsilon", "f32", config.rms_norm_eps],
    ["llama.rope.freq_base", "f32", config.rope_theta],
    ["tokenizer.chat_template", "string", chat_template],
    ["tokenizer.ggml.model", "string", "gpt2"],
    ["tokenizer.ggml.pre", "string", "smollm"],
    ["tokenizer.ggml.tokens", "string", tokens],
    ["tokenizer.ggml.token_type", "i32", tokens.map((_, id) => (special.has(id) ? CONTROL_TOKEN : NORMAL_TOKEN))],
    ["tokenizer.ggml.merges", "string", model.merges.map((merge) => [merge].flat().join(" "))],
    ["tokenizer.ggml.bos_token_id", "u32", config.bos_token_id],
    ["tokenizer.ggml.eos_token_id", "u32", config.eos_token_id],
    ["tokenizer.ggml.add_bos_token", "bool", false],
  ];
}

/** transformers rotates a head's row i with row i + half, and llama.cpp rotates neighbouring rows. */
function interleaved(values: Float32Array, [rows, width]: number[], headSize: number) {
  const result = new Float32Array(values.length);
  for (let row = 0; row < rows; row++) {
    const inHead = row % headSize;
    const source = row - inHead + (inHead >> 1) + (inHead % 2) * (headSize / 2);
    result.set(values.subarray(source * width, (source + 1) * width), row * width);
  }
  return result;
}

const aligned = (length: number) => Math.ceil(length / ALIGNMENT) * ALIGNMENT;
const u64 = (value: number) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);

function encode(type: string, value) {
  if (type === "string") return Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);
  if (type === "bool") return Buffer.of(Number(value));
  return Buffer.from((type === "f32" ? Float32Array : Int32Array).of(value).buffer);
}
