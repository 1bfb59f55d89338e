import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { OnnxRunner } from "../../../src/engine/onnx/cpu/onnx-runner.js";
import { openDrafter } from "../../../src/engine/onnx/cpu/open-cpu.js";
import { Steering } from "../../../src/engine/sampling/steering.js";
import { Scheduler } from "../../../src/engine/scheduler/scheduler.js";
import { NGRAM_DRAFTER } from "../../../src/engine/speculation/ngram-drafter.js";
import { Speculator } from "../../../src/engine/speculation/speculator.js";
import { engineRequest, GREEDY, range } from "../../support/sim-scheduler.js";
import { convertTiny, failOnWarning } from "../onnx/support/tiny-model.js";

test.each([
  [[1, 2, 3], undefined],
  [[1, 2, 3, 1], { token: 2, confidence: 0 }],
  [[1, 2, 3, 9, 2, 4, 1, 2], { token: 3, confidence: 1 }],
  [[2, 3, 2, 4, 2], { token: 4, confidence: 0 }],
  [Array(12).fill(7), { token: 7, confidence: 9 }],
])("the guess after %j is %j", (tokens, guess) => {
  expect(NGRAM_DRAFTER.guess(0, tokens, GREEDY)).toEqual(guess);
});

describe("on a made-up clock", () => {
  /** Gives the speed-up over plain steps of 50 ms, for a drafter that is right with this chance. */
  function speedUp({ chance, verifyMs = 10, guessMs = 0, rows = 1 }) {
    const isRight = (position) => (Math.imul(position, 0x9e3779b1) >>> 0) / 2 ** 32 < chance(position);
    let ms = 0;
    const guess = (_, { length }) => {
      ms += guessMs;
      return { token: isRight(length) ? 1 : 2, confidence: 9 };
    };
    const speculator = new Speculator({ guessMs, guess });
    const sequences = range(rows).map((id) => ({ id, tokens: [1], request: engineRequest([1], 0) }));
    const plainMs = 50 + (rows - 1) * verifyMs;
    while (sequences[0].tokens.length < 3000) {
      const step = { rows, drafted: 0, tokens: 0, ms: plainMs };
      for (const sequence of sequences) {
        const draft = speculator.draft(sequence, rows, 100);
        const kept = [...draft, 2].indexOf(2) + 1;
        sequence.tokens.push(...Array(kept).fill(1));
        step.drafted += draft.length;
        step.tokens += kept;
      }
      step.ms += step.drafted * verifyMs;
      ms += step.ms;
      speculator.observe(step);
    }
    return (sequences[0].tokens.length * plainMs) / ms;
  }

  test("a good drafter is used, also after it has long been bad", () => {
    expect(speedUp({ chance: () => 0.95 })).toBeGreaterThan(2.5);
    expect(speedUp({ chance: (position) => (position < 1000 ? 0 : 0.95), guessMs: 5 })).toBeGreaterThan(1.2);
  });

  test.each([
    ["a drafter that is wrong", { chance: () => 0.05 }],
    ["a drafter that is slow", { chance: () => 0.7, guessMs: 45 }],
    ["a guess that takes a whole step to verify", { chance: () => 0.8, verifyMs: 50 }],
    ["a large batch", { chance: () => 0.6, rows: 32 }],
  ])("%s costs almost nothing", (_, setting) => {
    expect(speedUp(setting)).toBeGreaterThan(0.97);
  });
});

test("in a large batch only one sequence probes, with two guesses so that one is timed", () => {
  const asked = [];
  const speculator = new Speculator({ guessMs: 0, guess: (id) => ({ token: asked.push(id), confidence: 0 }) });
  for (const step of range(50)) {
    const drafts = range(32).map((id) =>
      speculator.draft({ id, tokens: range(step + 1), request: engineRequest([], 0) }, 32, 9),
    );
    const drafted = drafts.flat().length;
    speculator.observe({ rows: 32, drafted, tokens: 32, ms: 12 * (32 + drafted) });
  }
  expect(asked).toEqual([0, 0]);
});

describe("with a tiny model in q8", () => {
  const CONTROLS = { presencePenalty: 0.3, frequencyPenalty: 0, repetitionPenalty: 1, logitBias: {}, logprobs: 2 };
  const options = { cache: { blockSize: 4, blockCount: 24 }, threads: 1, maxSequences: 4, sampledVocabSize: 100 };

  /** Every step is said to take equally long, so most guesses are worth verifying. */
  async function serve(runner, requests, drafter?) {
    const limits = { contextLength: 96, maxSequences: 4, prefillChunkTokens: 9 };
    const scheduler = new Scheduler(runner, limits, drafter && new Speculator(drafter));
    const outputs = requests.map(() => []);
    for (const [id, request] of requests.entries()) {
      scheduler.add(id, request, request.controls && new Steering(request, request.controls));
    }
    const seen = { drafted: 0, accepted: 0 };
    while (!scheduler.idle) {
      const chunks = scheduler.plan();
      const results = await runner.step(chunks);
      for (const { id, cachedTokens, ...output } of scheduler.commit(results, 1000)) outputs[id].push(output);
      for (const { drafted } of chunks) seen.drafted += drafted;
      seen.accepted += results.flat().length - results.length;
      scheduler.checkIntegrity();
    }
    return { outputs, ...seen, preemptions: scheduler.preemptions };
  }

  const request = fc
    .record({
      prompt: fc.array(fc.nat(3), { minLength: 2, maxLength: 20 }),
      maxTokens: fc.integer({ min: 1, max: 50 }),
      temperature: fc.constantFrom(0, 0.5),
      stop: fc.nat(99),
      isSteered: fc.boolean(),
    })
    .map(({ prompt, maxTokens, temperature, stop, isSteered }) =>
      engineRequest(prompt, maxTokens, {
        answerStart: prompt.length,
        sampling: { ...GREEDY, temperature, seed: BigInt(stop) },
        stopTokenIds: [stop],
        controls: isSteered ? { ...CONTROLS, generatedCount: 0, minTokens: 3 } : undefined,
      }),
    );

  test.each(["ngram", "a draft model"])("%s changes no token and no logprob, to the last bit", async (kind) => {
    const model = await convertTiny({ model: "qwen3" }, "q8");
    const source = kind === "ngram" ? kind : await convertTiny({ model: "qwen3" }, "q4");
    const drafter = await openDrafter(source, { ...options, warn: failOnWarning });
    const runner = new OnnxRunner({ ...options, model });
    onTestFinished(() => runner.close().then(() => drafter.close?.()));
    const seen = { drafted: 0, accepted: 0, preemptions: 0 };
    await fc.assert(
      fc.asyncProperty(fc.array(request, { minLength: 1, maxLength: 5 }), async (given) => {
        // One answer must not be another's prompt, or that would be a later turn.
        const requests = given.map((each, id) => ({ ...each, cacheKey: { salt: `${id}` } }));
        const { outputs, ...counts } = await serve(runner, requests, drafter);
        for (const [id, each] of requests.entries())
          expect(outputs[id]).toEqual((await serve(runner, [each])).outputs[0]);
        for (const key of Object.keys(seen)) seen[key] += counts[key];
      }),
      { numRuns: 40 },
    );
    expect(
      Math.min(seen.accepted, seen.drafted - seen.accepted, seen.preemptions),
      JSON.stringify(seen),
    ).toBeGreaterThan(0);
  });
});
