// The real scheduler, step loop and runner, over a device that stands in for the GPU. test/gpu/ has a real one.
import { setImmediate as nextTurn } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { MOST_ROWS, MOST_TOKENS } from "../../../../src/engine/onnx/cuda/batch.js";
import { CudaRunner } from "../../../../src/engine/onnx/cuda/cuda-runner.js";
import { ScheduledEngine } from "../../../../src/engine/scheduler/scheduled-engine.js";
import { StepLoop } from "../../../../src/engine/scheduler/step-loop.js";
import { BlockHasher } from "../../../../src/kv/block-hash.js";
import { DEFAULT_CACHE_KEY } from "../../../../src/kv/cache-key.js";
import { engineRequest, range } from "../../../support/sim-scheduler.js";
import { FakePagedDevice, nextToken, POISON, VOCABULARY } from "../support/fake-paged-device.js";

const BLOCK_SIZE = 2;
const STOP = 7;
const NO_PENALTIES = { presencePenalty: 0, frequencyPenalty: 0, repetitionPenalty: 1, logitBias: {} };
const LOGPROBS = { ...NO_PENALTIES, generatedCount: 0, minTokens: 0, logprobs: 1 };

function startEngine({ pages = 64, pageBlocks = 4, maxSequences = 6, prefillChunkTokens = 16 }) {
  const cache = { blockSize: BLOCK_SIZE, blockCount: pages * pageBlocks, pageBlocks };
  const device = new FakePagedDevice(cache);
  const limits = { contextLength: cache.blockCount * BLOCK_SIZE, maxSequences, prefillChunkTokens };
  const connect = (report) => {
    const loop = new StepLoop(new CudaRunner(device, cache, maxSequences), limits, report);
    return (command) => loop.send(command);
  };
  return { device, engine: new ScheduledEngine(connect, cache, { onStep() {}, onFailure() {} }) };
}

async function answerOf(engine, request, cancelAfter = Infinity) {
  const tokens = [];
  for await (const output of engine.generate(request, new AbortController().signal)) {
    if (tokens.push(...output.tokens) >= cancelAfter) break;
  }
  return tokens;
}

function expectedOf({ tokens, maxTokens, stopTokenIds }) {
  const answer = [];
  while (answer.length < maxTokens && !stopTokenIds.includes(answer.at(-1))) {
    answer.push(nextToken([...tokens, ...answer]));
  }
  return answer;
}

const hashesOf = (tokens) => new BlockHasher(BLOCK_SIZE, DEFAULT_CACHE_KEY).extend([], tokens);

/** Texts of two tokens share long prefixes, and part ways inside pages. */
const arrivals = fc.array(
  fc.record({
    shared: fc.nat(20),
    own: fc.array(fc.nat(1), { minLength: 1, maxLength: 10 }),
    maxTokens: fc.integer({ min: 1, max: 40 }),
    turnsBefore: fc.nat(8),
    kind: fc.constantFrom("plain", "plain", "plain", "logprobs", "poisoned", "cancelled", "pulled"),
  }),
  { minLength: 4, maxLength: 20 },
);
const sizes = fc.record({
  pages: fc.integer({ min: 9, max: 14 }),
  maxSequences: fc.integer({ min: 1, max: 6 }),
  prefillChunkTokens: fc.integer({ min: 2, max: 40 }),
});

test("answers do not depend on pages, reuse, pulls, preemption, broken neighbours or steps launched ahead", async () => {
  const seen = { copies: 0, preemptions: 0, ahead: 0, pulled: 0 };
  const holds = [];
  const serve = async (engine, source, { shared, own, maxTokens, kind }) => {
    const tokens = [...range(shared), ...own, ...(kind === "poisoned" ? [POISON] : [])];
    const request = engineRequest(tokens, maxTokens, { stopTokenIds: [STOP] });
    if (kind === "poisoned") return expect(answerOf(engine, request)).rejects.toThrow("a logit of NaN");
    if (kind === "logprobs") request.controls = LOGPROBS;
    if (kind === "pulled") {
      await answerOf(source, request);
      const [from, to] = [source.hold(hashesOf(tokens)), engine.hold(hashesOf(tokens))];
      if (await to.write(0, await from.read(0))) seen.pulled++;
      holds.push(from, to);
    }
    const length = kind === "cancelled" ? 3 : Infinity;
    expect(await answerOf(engine, request, length)).toEqual(expectedOf(request).slice(0, length));
  };
  await fc.assert(
    fc.asyncProperty(sizes, arrivals, async (size, requests) => {
      const [{ engine, device }, source] = [startEngine(size), startEngine(size).engine];
      const served = requests.map(async (request, index) => {
        const turns = requests.slice(0, index + 1).reduce((sum, { turnsBefore }) => sum + turnsBefore, 0);
        for (const _ of range(turns)) await nextTurn();
        await serve(engine, source, request);
      });
      await Promise.all(served);
      for (const hold of holds.splice(0)) hold.release();
      await expect.poll(() => engine.load, { interval: 1 }).toMatchObject({ running: 0, waiting: 0, usedBlocks: 0 });
      seen.copies += device.copies;
      seen.preemptions += engine.work.preemptions;
      seen.ahead += device.batches.filter(({ feedsPicks }) => feedsPicks).length;
    }),
    { numRuns: 150 },
  );
  expect(Math.min(...Object.values(seen)), JSON.stringify(seen)).toBeGreaterThan(20);
});

test("a prompt that needs the pages of open transfers gets each page once", async () => {
  const { engine } = startEngine({ pages: 4, prefillChunkTokens: 64 });
  const shared = range(4, 10);
  for (const [held, own] of [
    [shared, [1]],
    [[...shared, ...range(4, 20)], range(4, 20)],
  ]) {
    engine.hold(hashesOf(held));
    await answerOf(engine, engineRequest([...shared, ...own], 1));
  }
  const request = engineRequest([...shared, ...range(21, 25)], 4);
  expect(await answerOf(engine, request)).toEqual(expectedOf(request));
});

test("a step with more rows or tokens than a pass takes is split", async () => {
  const { engine, device } = startEngine({ pages: 3000, maxSequences: 400, prefillChunkTokens: 20_000 });
  const long = range(MOST_TOKENS + 10).map((index) => index % VOCABULARY);
  const prompts = [long, ...range(MOST_ROWS + 20).map((index) => [index % VOCABULARY, index % 7, 1])];
  const requests = prompts.map((tokens) => engineRequest(tokens, 5));
  expect(await Promise.all(requests.map((request) => answerOf(engine, request)))).toEqual(requests.map(expectedOf));
  expect(Math.max(...device.batches.map(({ rows }) => rows))).toBe(MOST_ROWS);
  expect(Math.max(...device.batches.map(({ tokens }) => tokens))).toBe(MOST_TOKENS);
});

test("batches that replay one graph have the same sizes and bounds, and a prefill has no graph", async () => {
  const { engine, device } = startEngine({ pages: 2000, maxSequences: 20, prefillChunkTokens: 2000 });
  const lengths = [1020, 508, ...range(18, 1)];
  await Promise.all(lengths.map((length, id) => answerOf(engine, engineRequest(Array(length).fill(id), 8 + id))));
  const graphs = new Map();
  for (const { graphId, rows, tokens, logitRows, bounds } of device.batches) {
    expect(graphId === undefined).toBe(bounds[0] > 1);
    if (graphId === undefined) continue;
    if (!graphs.has(graphId)) graphs.set(graphId, { rows, tokens, logitRows, bounds });
    expect({ rows, tokens, logitRows, bounds }).toEqual(graphs.get(graphId));
  }
  const distinct = (of) => [...new Set([...graphs.values()].map(of))].sort((a, b) => a - b);
  expect(distinct(({ rows }) => rows)).toEqual([1, 4, 16, 32]);
  expect(distinct(({ bounds }) => bounds[1])).toEqual([512, 1024, 2048]);
});
