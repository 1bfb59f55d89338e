import fc from "fast-check";
import { expect, test } from "vitest";
import { mix32 } from "../../../src/engine/sampling/sampler.js";
import { SimRunner } from "../../../src/engine/sim/sim-runner.js";
import { blockHashes } from "../../../src/kv/block-hash.js";
import { engineRequest, range, SimScheduler } from "../../support/sim-scheduler.js";

const VOCABULARY = 3;

/** Like a model in q8, it computes a token alone differently from one in a chunk, unless that is the first token. */
class RoundingRunner extends SimRunner {
  constructor({ cache }) {
    super({ cache, tokenRange: { first: 0, end: VOCABULARY } });
  }

  compute(chunks) {
    const rounded = ({ tokens, position, isStepwise }) =>
      tokens.map((token, index) => ((tokens.length === 1 || isStepwise) && position + index > 0 ? ~token : token));
    return super.compute(chunks.map((chunk) => ({ ...chunk, tokens: rounded(chunk) })));
  }
}

/** That model's answer with no scheduler: the prompt in one chunk, and then a token at a time. */
function undisturbed(prompt: number[], length: number): number[] {
  let state = prompt.reduce((before, token) => mix32(before + token + 1), 0);
  return range(length).map(() => {
    const token = (mix32(state) >>> 0) % VOCABULARY;
    state = mix32(state + ~token + 1);
    return token;
  });
}

const exactRequest = (prompt: number[], maxTokens: number, soFar: number[] = []) =>
  engineRequest([...prompt, ...soFar], maxTokens, { answerStart: prompt.length });
const worker = (options = {}) => new SimScheduler(options, RoundingRunner);
const lengthsOf = (chunks) => chunks.map(({ tokens }) => tokens.length);

const shape = fc.record({
  blockSize: fc.integer({ min: 1, max: 5 }),
  maxSequences: fc.integer({ min: 1, max: 6 }),
  prefillChunkTokens: fc.integer({ min: 1, max: 12 }),
});
const arrival = fc.record({
  earlier: fc.nat(),
  kept: fc.integer({ min: 1, max: 24 }),
  added: fc.array(fc.nat(VOCABULARY - 1), { maxLength: 5 }),
  generated: fc.oneof(fc.constant(0), fc.nat(10)),
  maxTokens: fc.integer({ min: 1, max: 16 }),
  steps: fc.nat(12),
  cancel: fc.option(fc.record({ id: fc.nat(), isMoving: fc.boolean() }), { freq: 2 }),
});

test.each([
  ["first turns", false],
  ["all turns, with exactTurns,", true],
])("%s equal undisturbed answers, whatever is resumed, cached, batched or preempted", (_, exactTurns) => {
  const seen = { preemptions: 0, cachedTokens: 0 };
  fc.assert(
    fc.property(shape, fc.array(arrival, { maxLength: 15, size: "max" }), (options, arrivals) => {
      const sim = worker({ ...options, blockCount: Math.ceil(60 / options.blockSize), exactTurns });
      const histories = [[0]];
      const promised = new Map<number, number[]>();
      const answerStarts: number[][] = [];
      const cancelled = new Set();
      for (const { earlier, kept, added, generated, maxTokens, steps, cancel } of arrivals) {
        const prompt = [...histories[earlier % histories.length].slice(0, kept), ...added];
        const answer = undisturbed(prompt, generated + maxTokens);
        const id = sim.add(exactRequest(prompt, maxTokens, answer.slice(0, generated)));
        const isLaterTurn = answerStarts.some((start) => start.every((token, index) => token === prompt[index]));
        if (exactTurns || !isLaterTurn) promised.set(id, answer.slice(generated));
        // A later turn's own answer is not promised, but it follows a start that is in the list already.
        answerStarts.push([...prompt, answer[0]]);
        histories.push(prompt, [...prompt, ...answer]);
        for (const _ of range(steps)) sim.step();
        if (!cancel) continue;
        cancelled.add(cancel.id % (id + 1));
        sim.scheduler.cancel(cancel.id % (id + 1), cancel.isMoving);
      }
      sim.finish();
      for (const [id, expected] of promised) {
        const { tokens, cachedTokens = 0 } = sim.answers.get(id);
        expect(tokens).toEqual(cancelled.has(id) ? expected.slice(0, tokens.length) : expected);
        seen.cachedTokens += cachedTokens;
      }
      expect(sim.scheduler.load.usedBlocks).toBe(0);
      seen.preemptions += sim.scheduler.preemptions;
    }),
    { numRuns: 400 },
  );
  expect(Math.min(seen.preemptions, seen.cachedTokens)).toBeGreaterThan(20);
});

test("a resumed answer is computed stepwise, apart from its prompt, and samples only at its end", () => {
  const sim = worker();
  sim.add(exactRequest(range(17), 1, [1, 2, 1]));
  const chunks = range(2).flatMap(() => sim.step());
  expect(lengthsOf(chunks)).toEqual([17, 3]);
  expect(chunks.map(({ isStepwise }) => isStepwise)).toEqual([false, true]);
  expect(chunks.map(({ sampling }) => sampling !== undefined)).toEqual([false, true]);
});

test("a request that does not ask for exactness resumes in chunks", () => {
  const sim = new SimScheduler();
  sim.add(engineRequest(range(20), 1));
  expect(range(2).flatMap(() => lengthsOf(sim.step()))).toEqual([16, 4]);
});

test.each([
  [false, 12],
  [true, 4],
])(
  "with exactTurns %s, the turn after an answer that ended or was cut short reuses %i tokens",
  (exactTurns, cached) => {
    const [ended, cut] = [worker({ exactTurns }), worker({ exactTurns })];
    ended.run(exactRequest(range(6), 8));
    const id = cut.add(exactRequest(range(6), 100));
    for (const _ of range(8)) cut.step();
    cut.scheduler.cancel(id);
    const next = [...range(6), ...undisturbed(range(6), 8), 1];
    for (const sim of [ended, cut]) {
      expect(sim.scheduler.pool.match(blockHashes(next, 4))).toHaveLength(cached / 4);
      expect(sim.run(exactRequest(next, 1)).cachedTokens).toBe(cached);
    }
  },
);

test("a moving answer keeps its blocks for its own continuation", () => {
  const sim = worker();
  const id = sim.add(exactRequest(range(6), 100));
  for (const _ of range(8)) sim.step();
  sim.scheduler.cancel(id, true);
  const answer = undisturbed(range(6), 20);
  expect(sim.run(exactRequest(range(6), 12, answer.slice(0, 8)))).toMatchObject({
    tokens: answer.slice(8),
    cachedTokens: 12,
  });
});
