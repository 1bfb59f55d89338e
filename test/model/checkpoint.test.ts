import { mkdir, readdir, readFile, stat, writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { openCheckpoint } from "../../src/model/checkpoint.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { FILES, type Files, METADATA, MODEL, MockHub } from "./hub/support/mock-hub.js";

const INDEX = "model.safetensors.index.json";
const index = (...shards: string[]): string => JSON.stringify({ weight_map: { ...shards } });

afterEach(() => {
  vi.unstubAllEnvs();
});

async function useHub(files: Files = FILES): Promise<MockHub> {
  const hub = await MockHub.start(files);
  const env = { ...hub.env, HF_HUB_CACHE: join(hub.home, "hub"), HF_HUB_OFFLINE: "", HF_TOKEN: "", no_proxy: "*" };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  return hub;
}

async function makeFolder(files: Files): Promise<string> {
  const folder = join(scratchFolder(), "my model@2");
  await mkdir(folder);
  for (const [name, content] of Object.entries(files)) await writeFile(join(folder, name), content);
  return folder;
}

const list = async (directory: string): Promise<Set<string>> => new Set(await readdir(directory));

test("downloads the small files, then the weights, and nothing else", async () => {
  const hub = await useHub({ ...FILES, "pytorch_model.bin": "x", "consolidated.safetensors": "x", "model.onnx": "x" });
  const checkpoint = await openCheckpoint(MODEL, { weights: false });
  expect(checkpoint).toEqual({ name: MODEL, directory: join(hub.repo, "snapshots", hub.main), revision: hub.main });
  expect(await list(checkpoint.directory)).toEqual(new Set(Object.keys(METADATA)));
  expect(await openCheckpoint(MODEL, { weights: true })).toEqual(checkpoint);
  expect(await list(checkpoint.directory)).toEqual(new Set(Object.keys(FILES)));
});

test("downloads exactly the shards that the index lists", async () => {
  const shards = Array.from({ length: 11 }, (_, number) => `part #${number}.safetensors`);
  const wanted = {
    ...METADATA,
    [INDEX]: index(...shards, ...shards),
    ...Object.fromEntries(shards.map((s) => [s, s])),
  };
  await useHub({ ...wanted, "unlisted.safetensors": "x" });
  const { directory } = await openCheckpoint(MODEL, { weights: true });
  expect(await list(directory)).toEqual(new Set(Object.keys(wanted)));
  expect(await readFile(join(directory, shards[10]!), "utf8")).toBe(shards[10]);
});

test("takes a revision after @, and copes with an empty file", async () => {
  const revision = (await useHub()).push({ ...FILES, "chat_template.jinja": "" }, "v2");
  const checkpoint = await openCheckpoint(`${MODEL}@v2`, { weights: false });
  expect(checkpoint).toMatchObject({ name: MODEL, revision });
  expect(await readFile(join(checkpoint.directory, "chat_template.jinja"), "utf8")).toBe("");
});

test("opens a folder in place, without the hub", async () => {
  const hub = await useHub();
  const directory = await makeFolder(FILES);
  const checkpoint = await openCheckpoint(`${relative(".", directory)}/`, { weights: true });
  expect(checkpoint).toEqual({ name: "my model@2", directory, revision: undefined });
  expect(hub.requests).toEqual([]);
});

describe.each([
  ["a folder", makeFolder],
  ["a hub model", (files: Files) => useHub(files).then(() => MODEL)],
])("%s", (_, create) => {
  test.each<[string, Files]>([
    ["has no config.json", { "model.gguf": "x" }],
    ["has no safetensors weights", { ...METADATA, "pytorch_model.bin": "x" }],
    ["lacks b.safetensors", { ...METADATA, [INDEX]: index("a.safetensors", "b.safetensors"), "a.safetensors": "x" }],
    ["is not JSON with a weight_map", { ...METADATA, [INDEX]: "{" }],
    ["lists 0 shards", { ...METADATA, [INDEX]: index() }],
    ...["../a.safetensors", "/a.safetensors", "..\\a.safetensors", "C:a.safetensors", "a.bin"].map(
      (shard): [string, Files] => [`lists ${JSON.stringify(shard)}`, { ...METADATA, [INDEX]: index(shard) }],
    ),
  ])("is refused by name: %s", async (problem, files) => {
    const model = await create(files);
    const opening = openCheckpoint(model, { weights: true });
    await expect(opening).rejects.toMatchObject({ name: "StatorError", code: Code.FailedPrecondition });
    await expect(opening).rejects.toThrow(`The model ${model} `);
    await expect(opening).rejects.toThrow(problem);
  });
});

test.each(["", "./missing", "/missing/model", "~/missing-model", "a/b/c", "C:\\m", "a--b", "package.json/", "a b"])(
  "%j is neither a folder nor an id, and the hub is not asked",
  async (model) => {
    const hub = await useHub();
    await expect(openCheckpoint(model, { weights: false })).rejects.toThrow("is neither a folder nor a hub id");
    expect(hub.requests).toEqual([]);
  },
);

test.each(["", "../../escaped", "/escaped"])("refuses the revision %j", async (revision) => {
  await useHub();
  await expect(openCheckpoint(`${MODEL}@${revision}`, { weights: false })).rejects.toThrow("cannot have the revision");
});

test("says what to do when the cache cannot be written", async () => {
  const hub = await useHub();
  await writeFile(join(hub.home, "hub"), "a file in the way");
  await expect(openCheckpoint(MODEL, { weights: false })).rejects.toThrow(/acme\/tiny.*ENOTDIR.*HF_HUB_CACHE/);
});

test("opens a real model", { timeout: 600_000 }, async () => {
  const { directory, revision } = await openCheckpoint("HuggingFaceTB/SmolLM2-135M-Instruct", { weights: true });
  expect(revision).toMatch(/^[0-9a-f]{40}$/);
  expect(JSON.parse(await readFile(join(directory, "config.json"), "utf8")).model_type).toBe("llama");
  expect((await stat(join(directory, "model.safetensors"))).size).toBeGreaterThan(2 * 134e6);
});

test("downloads the template for tools from its own folder", async () => {
  const name = "additional_chat_templates/tool_use.jinja";
  const revision = (await useHub()).push({ ...FILES, [name]: "{{ tools }}" }, "tools");
  const { directory } = await openCheckpoint(`${MODEL}@${revision}`, { weights: false });
  expect(await readFile(join(directory, name), "utf8")).toBe("{{ tools }}");
});
