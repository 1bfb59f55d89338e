import { readFileSync } from "node:fs";
import fc from "fast-check";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { type ConvertedModel, convertCheckpoint } from "../../../../src/engine/onnx/convert/convert.js";
import { OnnxRunner, type OnnxRunnerOptions } from "../../../../src/engine/onnx/cpu/onnx-runner.js";
import { sample } from "../../../../src/engine/sampling/sampler.js";
import { Scheduler } from "../../../../src/engine/scheduler/scheduler.js";
import { DEFAULT_CACHE_KEY } from "../../../../src/kv/cache-key.js";
import { openCheckpoint } from "../../../../src/model/checkpoint.js";
import type { SamplingSettings } from "../../../../src/request/sampling-rules.js";
import { engineRequest, range } from "../../../support/sim-scheduler.js";
import { convertTiny, TINY_REFERENCE } from "../support/tiny-model.js";

const GREEDY: SamplingSettings = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n };
const RANDOM: SamplingSettings = { ...GREEDY, temperature: 1, seed: 7n };
const GREEDY_REFERENCE: { model: string; cases: { prompt: number[]; expected: number[] }[] } = JSON.parse(
  readFileSync(new URL("../../../fixtures/reference/greedy.json", import.meta.url), "utf8"),
);

async function createRunner(model: ConvertedModel, options: Partial<OnnxRunnerOptions> = {}): Promise<OnnxRunner> {
  const runner = new OnnxRunner({
    model,
    cache: { blockSize: 4, blockCount: 16 },
    threads: 1,
    spin: false,
    maxSequences: 32,
    sampledVocabSize: model.architecture.vocabSize,
    ...options,
  });
  onTestFinished(() => runner.close());
  return runner;
}

interface Job {
  prompts: number[][];
  maxTokens: number;
  sampling: SamplingSettings;
  maxSequences: number;
  prefillChunkTokens: number;
}

/** Runs every prompt to its end through a new scheduler. */
async function generate(runner: OnnxRunner, { prompts, maxTokens, sampling, ...limits }: Job) {
  const contextLength = runner.cache.blockSize * runner.cache.blockCount;
  const scheduler = new Scheduler(runner, { contextLength, ...limits });
  for (const [id, tokens] of prompts.entries()) {
    scheduler.add(id, { tokens, maxTokens, sampling, stopTokenIds: [], cacheKey: DEFAULT_CACHE_KEY });
  }
  const answers = prompts.map((): number[] => []);
  let cachedTokens = 0;
  while (!scheduler.idle) {
    for (const output of scheduler.commit(await runner.step(scheduler.plan()))) {
      answers[output.id]!.push(...output.tokens);
      cachedTokens += output.cachedTokens ?? 0;
    }
  }
  return { answers, cachedTokens, preemptions: scheduler.preemptions };
}

describe("with a tiny model", () => {
  const { tokens, cases } = TINY_REFERENCE;
  const slots = Array.from({ length: 16 }, (_, slot) => slot);

  test("samples from the last token's logits, at the position of the token that it picks", async () => {
    const runner = await createRunner(await convertTiny({ model: cases[0]!.model }));
    const logits = Float32Array.from(cases[0]!.logits.at(-1)!);
    for (let seed = 0n; seed < 10n; seed++) {
      const sampling = { ...RANDOM, seed };
      const picks = await runner.step([{ sequence: 0, position: 0, tokens, slots, sampling }]);
      expect(picks).toEqual([sample(logits, sampling, tokens.length)]);
      runner.release(0);
    }
  });

  test("never picks the padding ids of a head that is wider than the tokenizer", async () => {
    const model = await convertTiny({});
    const job = { prompts: [[1]], maxTokens: 60, sampling: RANDOM, maxSequences: 1, prefillChunkTokens: 8 };
    const highestPick = async (sampledVocabSize: number): Promise<number> =>
      Math.max(...(await generate(await createRunner(model, { sampledVocabSize }), job)).answers[0]!);
    expect(await highestPick(100)).toBeGreaterThanOrEqual(10);
    expect(await highestPick(10)).toBeLessThan(10);
  });

  test("fits one sequence as long as the pool, and no more sequences than its limit", async () => {
    const runner = await createRunner(await convertTiny({}), { maxSequences: 4 });
    expect([runner.fits(1, 16), runner.fits(4, 16)]).toEqual([true, true]);
    expect([runner.fits(2, 17), runner.fits(5, 1)]).toEqual([false, false]);
  });

  test("refuses a chunk that does not continue its sequence", async () => {
    const runner = await createRunner(await convertTiny({}));
    const chunk = { sequence: 0, position: 0, tokens: [1, 2], slots, sampling: undefined };
    expect(await runner.step([chunk])).toEqual([undefined]);
    await expect(runner.step([{ ...chunk, position: 3 }])).rejects.toThrow("must go on at 2, got 3");
    await expect(runner.step([{ ...chunk, sequence: 1, position: 5 }])).rejects.toThrow("must go on at 4, got 5");
  });

  test("holds a token once, and no more tokens than its cache has, though sequences share a prefix", async () => {
    const runner = await createRunner(await convertTiny({}), { cache: { blockSize: 4, blockCount: 40 } });
    const scheduler = new Scheduler(runner, { contextLength: 160, maxSequences: 32, prefillChunkTokens: 200 });
    let id = 0;
    const add = (prompt, maxTokens) => scheduler.add(id++, engineRequest(prompt, maxTokens));
    const lengths = new Map();
    const step = async (slack = 0) => {
      const chunks = scheduler.plan();
      for (const { sequence, slots } of chunks) lengths.set(sequence, slots.length);
      const results = await runner.step(chunks);
      const stored = runner.blocks.storedBlocks;
      expect(stored + [...lengths.values()].reduce((sum, blocks) => sum + blocks)).toBeLessThanOrEqual(40 + slack);
      for (const output of scheduler.commit(results)) if (output.finish) lengths.delete(output.id);
      return [chunks.length, stored];
    };

    add(range(97), 1);
    expect(await step()).toEqual([1, 0]);
    expect(runner.blocks.storedBlocks).toBe(24);
    // A sequence of over half the cache takes its prefix's memory over, and short ones run beside it.
    add(range(98), 3);
    for (const token of range(5, 1)) add([token, token], 3);
    expect(await step()).toEqual([6, 0]);
    while (!scheduler.idle) await step();
    for (const last of range(4)) add([...range(32), last], 3);
    expect((await step())[0]).toBe(4);
    while (!scheduler.idle) await step();
    // The second computes again what the first has left in the cache.
    for (const _ of range(2)) {
      add([7], 150);
      while (!scheduler.idle) await step(1);
    }
    expect(runner.blocks.storedBlocks).toBe(scheduler.pool.cached);
  });

  test("any batching, chunking, prefix reuse and preemption give the answers of lone requests", async () => {
    const runner = await createRunner(await convertTiny({ model: "qwen3" }));
    const prompt = fc
      .tuple(fc.nat(20), fc.array(fc.nat(99), { minLength: 1, maxLength: 10 }))
      .map(([shared, own]) => [...tokens.slice(0, shared), ...own]);
    const jobs = fc.record({
      prompts: fc.array(prompt, { minLength: 2, maxLength: 6 }),
      maxTokens: fc.integer({ min: 1, max: 34 }),
      sampling: fc.constant(RANDOM),
      maxSequences: fc.integer({ min: 2, max: 6 }),
      prefillChunkTokens: fc.integer({ min: 1, max: 20 }),
    });
    const seen = { cachedTokens: 0, preemptions: 0 };
    const property = fc.asyncProperty(jobs, async (job) => {
      const together = await generate(runner, job);
      for (const [index, prompt] of job.prompts.entries()) {
        const alone = await generate(runner, { ...job, prompts: [prompt], prefillChunkTokens: 64 });
        expect(together.answers[index]).toEqual(alone.answers[0]);
      }
      seen.cachedTokens += together.cachedTokens;
      seen.preemptions += together.preemptions;
    });
    await fc.assert(property, { numRuns: 60 });
    expect(Math.min(seen.cachedTokens, seen.preemptions)).toBeGreaterThan(0);
  });
});

describe("with real weights in f32, greedy tokens equal those of transformers", () => {
  const prompts = GREEDY_REFERENCE.cases.map(({ prompt }) => prompt);
  const expected = GREEDY_REFERENCE.cases.map((reference) => reference.expected);
  const job = { prompts, maxTokens: 64, sampling: GREEDY, maxSequences: 20, prefillChunkTokens: 512 };
  let model: ConvertedModel;

  beforeAll(async () => {
    const checkpoint = await openCheckpoint(GREEDY_REFERENCE.model, { weights: true });
    model = await convertCheckpoint(checkpoint, { precision: "f32" });
  });

  test("for a lone request", async () => {
    const runner = await createRunner(model, { threads: 2, cache: { blockSize: 16, blockCount: 16 } });
    expect((await generate(runner, { ...job, prompts: prompts.slice(0, 1) })).answers).toEqual(expected.slice(0, 1));
  });

  test("for all 20 in one batch", async () => {
    const runner = await createRunner(model, { threads: 2, cache: { blockSize: 16, blockCount: 256 } });
    expect((await generate(runner, job)).answers).toEqual(expected);
  });

  test("for all 20 in small chunks, with prefixes reused, in a cache that forces preemption", async () => {
    const runner = await createRunner(model, { threads: 2, cache: { blockSize: 8, blockCount: 160 } });
    const { answers, cachedTokens, preemptions } = await generate(runner, { ...job, prefillChunkTokens: 13 });
    expect(answers).toEqual(expected);
    expect(cachedTokens).toBeGreaterThan(0);
    expect(preemptions).toBeGreaterThan(0);
  });
});
