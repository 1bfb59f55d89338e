import { open, readdir } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import { beforeEach, describe, expect, test } from "vitest";
import type { EmbedderOptions } from "../../src/embedding/embedder.js";
import { sessionCount } from "../../src/embedding/session-pool.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { useScratchCache } from "../engine/onnx/support/tiny-model.js";
import { compareWithReference, largestError, openEmbedder, TINY_MODELS, writeTinyEmbedder } from "./reference.js";

let cache: string;
beforeEach(() => {
  cache = useScratchCache();
});

async function openTiny(name: string, options: Partial<EmbedderOptions> = {}) {
  // Nothing in this one's files says that it is not a chat model.
  const kind = name === "qwen3-reranker" ? "rerank" : undefined;
  return openEmbedder(await writeTinyEmbedder(scratchFolder(), name), { kind, ...options });
}

describe.each(TINY_MODELS)("%s", (name) => {
  test("matches sentence-transformers in f32", async () => {
    expect((await compareWithReference(await openTiny(name), name)).largestError).toBeLessThan(1e-4);
  });

  test("stays close to it in q8", async () => {
    const embedder = await openTiny(name, { precision: "q8" });
    expect((await compareWithReference(embedder, name)).leastCosine).toBeGreaterThan(0.995);
  });
});

test.each([
  ["xlm-roberta-every-pooling", "q8", 1e-5],
  ["mpnet", "f32", 1e-5],
  ["bert-reranker", "f32", 1e-5],
  // With AVX-512, rounding at 4 bits depends on how many rows a pass has.
  ["bert-reranker", "q4", 1e-2],
  ["qwen3-embedding", "q8", 1e-5],
] as const)("a result of %s in %s does not depend on the rest of its batch", async (name, precision, tolerance) => {
  const embedder = await openTiny(name, { precision, threads: 2 });
  // Few lengths, so that inputs share passes.
  const input = fc.constantFrom(1, 5, 40).chain((length) => {
    const list = (max: number) => fc.array(fc.nat(max), { minLength: length, maxLength: length });
    return fc.record({ ids: list(319), typeIds: list(1), promptTokens: fc.constantFrom(0, 2) });
  });
  await fc.assert(
    fc.asyncProperty(fc.array(input, { minLength: 2, maxLength: 24, size: "max" }), async (batch) => {
      const [together, ...alone] = await Promise.all([batch, ...batch.map((each) => [each])].map(embedder.run));
      expect(Math.max(...together.map((result, at) => largestError(result, alone[at][0])))).toBeLessThan(tolerance);
    }),
    { numRuns: 10 },
  );
});

test("a small batch does not wait for the end of a large one", async () => {
  const embedder = await openTiny("mpnet");
  const ended: number[] = [];
  const run = (count: number) =>
    embedder.run(Array(count).fill({ ids: Array(150).fill(7) })).then(() => ended.push(count));
  await Promise.all([run(8), run(1)]);
  expect(ended).toEqual([1, 8]);
});

test("ids that the model lacks are refused, and it goes on working", async () => {
  const embedder = await openTiny("bert-dense");
  await expect(embedder.run([{ ids: [1, -1] }])).rejects.toThrow("token ids from 0 to 319, got -1");
  await expect(embedder.run([{ ids: [320] }])).rejects.toThrow("token ids from 0 to 319, got 320");
  await expect(embedder.run([{ ids: Array(49).fill(1) }])).rejects.toThrow("1 to 48 tokens, got 49");
  expect((await compareWithReference(embedder, "bert-dense")).largestError).toBeLessThan(1e-4);
});

test("a conversion lies under the format's version, and a damaged one is made again", async () => {
  const checkpoint = await writeTinyEmbedder(scratchFolder(), "bert-dense");
  const first = await openEmbedder(checkpoint);
  await first.close();
  const weights = (await readdir(cache, { recursive: true })).find((path) => path.endsWith("weights.bin"));
  expect(weights).toMatch(/^models\/v\d+\/.*-embeddings-f32\/weights.bin$/);
  const file = await open(join(cache, weights), "r+");
  await file.write(Buffer.alloc(4096, 0x3f), 0, 4096, 256);
  await file.close();

  const warnings: string[] = [];
  const second = await openEmbedder(checkpoint, { warn: (message) => warnings.push(message) });
  expect(warnings).toEqual([expect.stringContaining("damaged")]);
  expect(second.facts.fingerprint).toBe(first.facts.fingerprint);
  expect((await compareWithReference(second, "bert-dense")).largestError).toBeLessThan(1e-4);
});

test("the fingerprint follows all that changes a vector, and not the folder", async () => {
  const fingerprintOf = async (changes = {}, seed = 0, options = {}) =>
    (await openEmbedder(await writeTinyEmbedder(scratchFolder(), "bert-dense", changes, seed), options)).facts
      .fingerprint;
  const [first, ...others] = await Promise.all([
    fingerprintOf(),
    fingerprintOf({}, 1),
    fingerprintOf({}, 0, { precision: "q8" }),
    fingerprintOf({ "1_Pooling/config.json": { pooling_mode: "max" } }),
    fingerprintOf({ "sentence_bert_config.json": { do_lower_case: false } }),
  ]);
  expect(new Set([first, ...others]).size).toBe(5);
  expect(await fingerprintOf()).toBe(first);
});

test.each([
  [2, 10, 2],
  [16, 10, 8],
  [12, 10, 6],
  [8, 200, 2],
  [8, 600, 1],
])("%i threads and %i MiB of weights make %i sessions", (threads, megabytes, sessions) => {
  expect(sessionCount(threads, megabytes * 2 ** 20)).toBe(sessions);
});
