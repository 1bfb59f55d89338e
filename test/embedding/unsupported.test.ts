import { readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { beforeEach, expect, test } from "vitest";
import { StatorError } from "../../src/common/stator-error.js";
import { sizeEmbedder } from "../../src/embedding/load-embedder.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { useScratchCache } from "../engine/onnx/support/tiny-model.js";
import { MODEL, MockHub } from "../model/hub/support/mock-hub.js";
import { runStator } from "../support/stator-process.js";
import { type Files, openEmbedder, writeTinyEmbedder } from "./reference.js";

beforeEach(() => void useScratchCache());

const config = (values: object): Files => ({ "config.json": values });
const modules = (...list: [type: string, path: string][]): Files => ({
  "modules.json": list.map(([type, path]) => ({ type: `sentence_transformers.models.${type}`, path })),
});

test.each<[string, Files, string]>([
  ['model_type "modernbert" is not supported: it must be one of "bert"', config({ model_type: "modernbert" }), "mpnet"],
  ['model_type "distilbert" is not supported', config({ model_type: "distilbert" }), "bert-bare"],
  ["auto_map", config({ auto_map: { AutoModel: "own.Model" } }), "bert-dense"],
  ['position_embedding_type "alibi"', config({ position_embedding_type: "alibi" }), "bert-dense"],
  ['hidden_act "swish"', config({ hidden_act: "swish" }), "bert-dense"],
  ["num_attention_heads must divide hidden_size, 64, got 5", config({ num_attention_heads: 5 }), "mpnet"],
  ["num_labels 2 is not supported", config({ id2label: { 0: "a", 1: "b" } }), "bert-reranker"],
  ["use_bidirectional_attention true", config({ use_bidirectional_attention: true }), "qwen3-embedding"],
  ['pooling_mode "median"', { "1_Pooling/config.json": { pooling_mode: "median" } }, "mpnet"],
  ["in_features of 2_Dense must be 64, got 32", { "2_Dense/config.json": { in_features: 32 } }, "bert-dense"],
  ['activation_function "own.Act"', { "2_Dense/config.json": { activation_function: "own.Act" } }, "bert-dense"],
  ['"LSTM" is not supported', modules(["Transformer", ""], ["Pooling", "1_Pooling"], ["LSTM", "2"]), "mpnet"],
  ["the first module must be a Transformer", modules(["StaticEmbedding", ""]), "mpnet"],
  ["must be inside the model's folder", modules(["Transformer", ""], ["Pooling", "../other"]), "mpnet"],
  ['default_prompt_name "x"', { "config_sentence_transformers.json": { default_prompt_name: "x" } }, "qwen3-embedding"],
  ['model_type "SparseEncoder"', { "config_sentence_transformers.json": { model_type: "SparseEncoder" } }, "mpnet"],
  ["needs a chat template", config({ model_type: "llama" }), "qwen3-classifier"],
])("refuses before it needs any weights: %s", async (message, changes, name) => {
  const checkpoint = await writeTinyEmbedder(scratchFolder(), name, changes);
  await rm(join(checkpoint.directory, "model.safetensors"));
  const error = await sizeEmbedder(checkpoint, { precision: "q8", threads: 1 }).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(StatorError);
  expect(error.message).toContain(message);
});

test.each([
  ["encoder.layer.2.", { num_hidden_layers: 3 }],
  ["encoder.layer.1.", { num_hidden_layers: 1 }],
  ["intermediate.dense", { intermediate_size: 128 }],
])("names the tensor %s when the weights do not fit the config", async (tensor, values) => {
  const checkpoint = await writeTinyEmbedder(scratchFolder(), "bert-dense", config(values));
  await expect(openEmbedder(checkpoint)).rejects.toThrow(tensor);
});

test("a reranker cannot be asked to embed", async () => {
  const checkpoint = await writeTinyEmbedder(scratchFolder(), "bert-reranker");
  await expect(openEmbedder(checkpoint, { kind: "embeddings" })).rejects.toThrow(
    '--task must be "rerank" for this model, got "embed"',
  );
});

async function meshFileWith(model: string): Promise<string> {
  const good = await writeTinyEmbedder(scratchFolder(), "bert-reranker");
  const file = join(scratchFolder(), "mesh.yaml");
  const worker = (folder: string): string => JSON.stringify({ role: "worker", model: folder });
  await writeFile(file, `services:\n  good: ${worker(good.directory)}\n  other: ${worker(model)}\n`);
  return file;
}

test.each(["--dry-run", "--port=0"])("up %s names the service and the option, and starts nothing", async (flag) => {
  const { directory } = await writeTinyEmbedder(scratchFolder(), "mpnet", config({ model_type: "nomic_bert" }));
  expect(await runStator(["up", "-f", await meshFileWith(directory), flag])).toEqual({
    code: 1,
    stdout: "",
    output: expect.stringMatching(/^.*mesh.yaml:3: in the service other, .*"nomic_bert" is not supported.*\n$/),
  });
});

test.each([
  ["./nope", "is neither a folder nor a hub id"],
  [".", "has no config.json"],
])("--dry-run refuses the folder %s", async (model, message) => {
  const { code, output } = await runStator(["up", "-f", await meshFileWith(model), "--dry-run"]);
  expect([code, output]).toEqual([1, expect.stringMatching(`in the service other, .*${message}`)]);
});

test("--dry-run refuses a model of the hub that has no safetensors weights", async () => {
  const { directory } = await writeTinyEmbedder(scratchFolder(), "bert-reranker");
  const names = (await readdir(directory)).filter((name) => name.endsWith(".json"));
  const files = await Promise.all(names.map(async (name) => [name, await readFile(join(directory, name))]));
  const { env } = await MockHub.start(Object.fromEntries(files));
  const { code, output } = await runStator(["up", "-f", await meshFileWith(MODEL), "--dry-run"], { env });
  expect([code, output]).toEqual([1, expect.stringMatching(/in the service other, .*has no safetensors weights/)]);
});

test.each([
  ["offline", "1", 0],
  ["with a hub that is down", "0", 1],
])("--dry-run only warns of a model that is out of reach: %s", async (_, offline, tries) => {
  const hub = await MockHub.start();
  hub.intercept = () => (response) => response.writeHead(503).end();
  const args = ["up", "-f", await meshFileWith(MODEL), "--dry-run"];
  expect(await runStator(args, { env: { ...hub.env, HF_HUB_OFFLINE: offline } })).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(`--model=${MODEL}`),
    output: expect.stringContaining("warning: the model of the service other was not checked"),
  });
  expect(hub.requests).toHaveLength(tries);
});
