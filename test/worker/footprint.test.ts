import { readdirSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { memoryLimit } from "../../src/common/capacity.js";
import { requireFit } from "../../src/worker/engines/footprint.js";
import { ENGINES } from "../../src/worker/engines/table.js";
import { useScratchCache } from "../engine/onnx/support/tiny-model.js";
import { MODEL as HUB_MODEL, METADATA, MockHub, status } from "../model/hub/support/mock-hub.js";
import { killAll, MODEL, runStator } from "../support/stator-process.js";

/** Llama 2 70B, which has 68,976,648,192 parameters. */
const CONFIG = {
  architectures: ["LlamaForCausalLM"],
  model_type: "llama",
  hidden_size: 8192,
  intermediate_size: 28_672,
  num_hidden_layers: 80,
  num_attention_heads: 64,
  num_key_value_heads: 8,
  vocab_size: 32_000,
  max_position_embeddings: 4096,
};
const SHARDS = ["a.safetensors", "b.safetensors"];
const CONTAINER = { bytes: 23e9, isContainer: true };

afterEach(killAll);

/** A hub that claims this size for the weights. */
async function hubOf(bytes: number) {
  const index = JSON.stringify({ weight_map: { ...SHARDS } });
  const hub = await MockHub.start({
    ...METADATA,
    "config.json": JSON.stringify(CONFIG),
    "model.safetensors.index.json": index,
  });
  hub.intercept = ({ name }) =>
    SHARDS.includes(name) &&
    status(302, { location: "/", "x-linked-etag": `"${name[0]}"`, "x-linked-size": bytes / 2 });
  const cache = useScratchCache();
  const env = { ...hub.env, HF_HUB_CACHE: join(hub.home, "hub"), HF_HUB_OFFLINE: "", HF_TOKEN: "", no_proxy: "*" };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  return { hub, cache };
}

test("a 138 GB checkpoint is sized from its config, and refused in a 23 GB container", async () => {
  await hubOf(138e9);
  const footprint = await ENGINES.onnx.footprint({ model: HUB_MODEL, precision: "f32" });
  expect(footprint.weightBytes).toBe(4 * (68_976_648_192 - 32_000 * 8192));
  expect(footprint.disk.map(({ bytes }) => Math.round(bytes / 1e9))).toEqual([138, 276]);
  await expect(requireFit([{ footprint, count: 1 }], CONTAINER)).rejects.toThrow(
    "this container has 23.0 GB of memory and swap, but 274.9 GB is needed: 274.9 GB of weights for acme/tiny in f32",
  );
});

test("a worker refuses a download that cannot fit the disk before it starts", async () => {
  const { hub, cache } = await hubOf(9e14);
  const { code, output } = await runStator(["worker", "--model", HUB_MODEL, "--overcommit"]);
  expect(code).toBe(1);
  expect(output).toMatch(/error: the disk has .* 900000\.0 GB to download acme\/tiny .* to convert .*HF_HUB_CACHE/);
  expect(hub.requests.filter(({ method, name }) => method === "GET" && SHARDS.includes(name))).toEqual([]);
  expect(readdirSync(cache)).toEqual([]);
});

test("what is on a GPU, overcommitted or converted already is not counted", async () => {
  const sizesOf = async (options) => {
    const { weightBytes, cacheBytes, disk } = await ENGINES.onnx.footprint({
      model: MODEL,
      precision: "q8",
      kvCacheMemory: 200e9,
      ...options,
    });
    return [weightBytes > 0, cacheBytes, ...disk.filter(({ bytes }) => bytes > 0)];
  };
  expect(await sizesOf({})).toEqual([true, 200e9]);
  expect(await sizesOf({ kvCacheTokens: 1000 })).toEqual([true, 1000 * 45 * 1024]);
  expect(await sizesOf({ device: "cuda" })).toEqual([false, 0]);
  expect(await sizesOf({ device: "webgpu" })).toEqual([false, 0]);
  expect(await sizesOf({ overcommit: true })).toEqual([false, 0]);
});

test.each([
  [["worker"], 9, /of KV cache for HuggingFaceTB.*a smaller --kv-cache-memory/],
  [["worker", "--data-parallel-size=2"], 0.6, /for each of 2 workers of .* Use fewer workers/],
  [["up", "--port=0", "--mesh-port=0"], 0.6, /for each of 2 workers of .* Use fewer workers/],
])("%j refuses a cache of %d times the memory", async (args, share, message) => {
  const cache = `--kv-cache-memory=${Math.round(share * memoryLimit().bytes)}`;
  const { code, output } = await runStator([...args, "--model", MODEL, cache]);
  expect([code, output]).toEqual([1, expect.stringMatching(message)]);
});
