import fc from "fast-check";
import { expect, test } from "vitest";
import { PrefillBudget } from "../../../src/engine/scheduler/prefill-budget.js";
import { SimRunner } from "../../../src/engine/sim/sim-runner.js";
import { blockHashes } from "../../../src/kv/block-hash.js";
import { engineRequest, range, SimScheduler } from "../../support/sim-scheduler.js";

test("batching, chunking, reuse, eviction, preemption and cancels never change an answer or leak a block", () => {
  // Prompts of long runs of two tokens share many prefixes.
  const prompt = fc.array(fc.tuple(fc.nat(1), fc.integer({ min: 1, max: 7 })), { minLength: 1, maxLength: 3 });
  const arrival = fc.record({
    prompt,
    maxTokens: fc.integer({ min: 1, max: 20 }),
    steps: fc.nat(4),
    cancel: fc.option(fc.nat(), { freq: 2 }),
  });
  const shape = fc.record({
    blockSize: fc.integer({ min: 2, max: 5 }),
    blockCount: fc.integer({ min: 12, max: 24 }),
    maxSequences: fc.integer({ min: 1, max: 6 }),
    prefillChunkTokens: fc.integer({ min: 1, max: 12 }),
  });
  let preemptions = 0;
  fc.assert(
    fc.property(shape, fc.array(arrival, { maxLength: 15, size: "max" }), (options, arrivals) => {
      const sim = new SimScheduler(options);
      const requests = arrivals.map(({ prompt, maxTokens }) =>
        engineRequest(
          prompt.flatMap(([token, run]) => Array(run).fill(token)),
          maxTokens,
        ),
      );
      const cancelled = new Set();
      for (const [id, { steps, cancel }] of arrivals.entries()) {
        sim.add(requests[id]);
        for (let step = 0; step < steps; step++) sim.step();
        if (cancel === null) continue;
        cancelled.add(cancel % (id + 1));
        sim.scheduler.cancel(cancel % (id + 1));
      }
      sim.finish();
      for (const [id, { tokens }] of sim.answers) {
        const alone = new SimScheduler({ ...options, prefillChunkTokens: 1000 }).run(requests[id]).tokens;
        expect(tokens).toEqual(cancelled.has(id) ? alone.slice(0, tokens.length) : alone);
      }
      expect(sim.scheduler.load).toMatchObject({ usedBlocks: 0, prefillTokens: 0 });
      preemptions += sim.scheduler.preemptions;
    }),
    { numRuns: 200 },
  );
  expect(preemptions).toBeGreaterThan(20);
});

test("a prompt reuses whole cached blocks, and always computes its last token", () => {
  const sim = new SimScheduler();
  expect(sim.run(engineRequest(range(12), 1)).cachedTokens).toBe(0);
  expect(sim.run(engineRequest(range(14), 1)).cachedTokens).toBe(12);
  expect(sim.run(engineRequest(range(12), 1)).cachedTokens).toBe(8);
  expect(sim.run(engineRequest(range(14), 1, { cacheKey: { salt: "other" } })).cachedTokens).toBe(0);
});

test("a follow-up reuses the blocks of the answer too", () => {
  const sim = new SimScheduler();
  const { tokens } = sim.run(engineRequest(range(4), 9));
  expect(sim.run(engineRequest([...range(4), ...tokens, 1], 1)).cachedTokens).toBe(12);
});

test("a burst computes its shared prefix once", () => {
  const sim = new SimScheduler();
  const ids = range(4).map((last) => sim.add(engineRequest([...range(32), last], 1)));
  sim.finish();
  expect(ids.map((id) => sim.answers.get(id).cachedTokens)).toEqual([0, 32, 32, 32]);
});

test("eviction takes the least recently used prompt, tail first", () => {
  const sim = new SimScheduler({ blockCount: 7 });
  const [first, second] = [range(13, 100), range(13, 200)];
  for (const prompt of [first, second, first, range(5, 300)]) sim.run(engineRequest(prompt, 1));
  expect(sim.run(engineRequest(first, 1)).cachedTokens).toBe(12);
  expect(sim.run(engineRequest(second, 1)).cachedTokens).toBe(8);
});

test("a long prompt is computed a chunk at a time, while other requests get a token every step", () => {
  const sim = new SimScheduler();
  sim.add(engineRequest([1], 50));
  sim.step();
  sim.add(engineRequest(range(40), 5));
  const sizes = range(4).map(() => sim.step().map(({ tokens }) => tokens.length));
  expect(sizes).toEqual([
    [1, 16],
    [1, 16],
    [1, 8],
    [1, 1],
  ]);
});

test("short prompts pass a long one, which goes on with a quarter of each step", () => {
  const sim = new SimScheduler({ blockCount: 200 });
  const long = sim.add(engineRequest(range(100), 1));
  sim.step();
  for (const first of [200, 300]) sim.add(engineRequest(range(10, first), 1));
  const step = () => Object.fromEntries(sim.step().map(({ sequence, tokens }) => [sequence, tokens.length]));
  expect([step(), step(), step()]).toEqual([{ 0: 4, 1: 10, 2: 2 }, { 0: 8, 2: 8 }, { 0: 16 }]);
  for (const id of range(14)) {
    sim.add(engineRequest(range(15, 400 + 20 * id), 1));
    sim.step();
  }
  expect(sim.answers.get(long).finish).toBe("length");
});

test("short requests pass one that waits for memory, but not for ever", () => {
  const sim = new SimScheduler({ blockCount: 30 });
  sim.add(engineRequest(range(60), 20));
  const second = sim.add(engineRequest(range(100, 100), 1));
  const shorts = range(60).map((id) => {
    sim.step();
    return sim.add(engineRequest([300 + id], 8));
  });
  expect(sim.answers.get(second).finish).toBe("length");
  const early = new SimScheduler({ blockCount: 30 });
  const ids = [
    [60, 20],
    [100, 1],
    [1, 2],
  ].map(([length, most], id) => early.add(engineRequest(range(length, 100 * id), most)));
  for (const _ of range(4)) early.step();
  expect(ids.map((id) => early.answers.get(id).finish)).toEqual([undefined, undefined, "length"]);
  sim.finish();
  expect(shorts.map((id) => sim.answers.get(id).tokens.length)).toEqual(shorts.map(() => 8));
});

test("a turn of a long chat that does not fit holds up no short request", () => {
  class Copying extends SimRunner {
    fits = (_, blocks) => blocks <= 64;
  }
  const sim = new SimScheduler({}, Copying);
  sim.run(engineRequest(range(110), 1));
  sim.add(engineRequest(range(150, 1000), 1));
  sim.step();
  const short = sim.add(engineRequest(range(8, 2000), 1));
  sim.add(engineRequest(range(111), 1));
  sim.step();
  expect(sim.answers.get(short).finish).toBe("length");
});

test.each([
  [1, 128, 128],
  [5, 96, 48],
  [100, 16, 16],
])("at %i ms a token, a step takes %i of a prompt, and %i beside decoding", (ms, alone, beside) => {
  const budget = new PrefillBudget({ prefillChunkTokens: 128, prefillStepMs: 500 });
  budget.observe(budget.tokens(false), budget.tokens(false) * ms);
  expect([budget.tokens(false), budget.tokens(true)]).toEqual([alone, beside]);
});

test("an answer ends at a stop token, at max_tokens, or where the context does", () => {
  const sim = new SimScheduler({ blockCount: 4 });
  const { tokens, finish } = sim.run(engineRequest([1, 2], 1000));
  expect([tokens.length, finish]).toEqual([14, "length"]);
  expect(sim.run(engineRequest([1, 2], 3))).toMatchObject({ tokens: tokens.slice(0, 3), finish: "length" });
  const stopped = sim.run(engineRequest([1, 2], 1000, { stopTokenIds: [tokens[5]] }));
  expect(stopped).toMatchObject({ tokens: tokens.slice(0, tokens.indexOf(tokens[5]) + 1), finish: "stop" });
});

test("holds never starve a request, and leave nothing held when released", () => {
  const hold = fc.record({
    first: fc.nat(2),
    blocks: fc.integer({ min: 1, max: 12 }),
    length: fc.integer({ min: 1, max: 40 }),
    steps: fc.nat(6),
  });
  fc.assert(
    fc.property(fc.array(hold, { maxLength: 10 }), (rounds) => {
      const sim = new SimScheduler({ blockCount: 12 });
      const { holds } = sim.scheduler;
      for (const [id, { first, blocks, length, steps }] of rounds.entries()) {
        holds.add(id, blockHashes(range(4 * blocks, 100 + first), 4));
        for (const index of range(blocks)) sim.scheduler.insertBlock(id, index, () => {});
        sim.add(engineRequest(range(length, first), 8));
        for (const _ of range(steps)) sim.step();
      }
      sim.finish();
      expect([...sim.answers.values()].map(({ tokens }) => tokens.length)).toEqual(rounds.map(() => 8));
      for (const id of rounds.keys()) holds.release(id);
      sim.scheduler.checkIntegrity();
      expect(sim.scheduler.load.usedBlocks).toBe(0);
    }),
  );
});

test("a hold keeps a prefix through traffic that would evict it", () => {
  const sim = new SimScheduler({ blockCount: 12 });
  sim.scheduler.holds.add(0, blockHashes(range(16), 4));
  sim.run(engineRequest(range(16), 1));
  for (const other of range(5, 1)) sim.run(engineRequest(range(24, 100 * other), 1));
  expect(sim.run(engineRequest(range(17), 1)).cachedTokens).toBe(16);
});

test("a worker that favours decoding takes prompts in small chunks only while it has a request decoding", () => {
  const sim = new SimScheduler({ prefillChunkWhileDecoding: 4 });
  sim.add(engineRequest(range(16), 3));
  sim.add(engineRequest(range(40, 100), 1));
  expect(range(4).map(() => sim.step().map(({ tokens }) => tokens.length))).toEqual([[16], [1, 4], [1, 4], [16]]);
});
