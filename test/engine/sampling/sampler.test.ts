import fc from "fast-check";
import { expect, test } from "vitest";
import { sample } from "../../../src/engine/sampling/sampler.js";

const settings = (changes = {}) => ({ temperature: 1, topK: 0, topP: 1, minP: 0, seed: 7n, ...changes });

/** The textbook way: sort, cut, normalise. */
function expectedDistribution(logits: Float32Array, { temperature, topK, topP, minP }) {
  const peak = Math.max(...logits);
  let kept = [...logits].map((logit, id) => ({ id, weight: Math.exp((logit - peak) / temperature) }));
  kept.sort((a, b) => b.weight - a.weight);
  const total = () => kept.reduce((sum, { weight }) => sum + weight, 0);
  if (topK > 0) kept = kept.slice(0, topK);
  const nucleus = topP * total();
  let before = 0;
  kept = kept.filter(({ weight }, rank) => {
    const inside = rank === 0 || topP === 1 || before < nucleus;
    before += weight;
    return inside && weight >= minP;
  });
  return new Map(kept.map(({ id, weight }) => [id, weight / total()]));
}

const LOGITS = Float32Array.from([1.2, -0.5, 2.9, 0, 2.4, -3, 1.9, 0.7, 2.5, -1.1]);

test.each([
  {},
  { temperature: 0.5 },
  { temperature: 2 },
  { topK: 3 },
  { topP: 0.7 },
  { minP: 0.3 },
  { temperature: 1.5, topK: 6, topP: 0.85, minP: 0.1 },
])("draws follow the exact distribution for %o, across seeds and across positions", (changes) => {
  const DRAWS = 20_000;
  const expected = expectedDistribution(LOGITS, settings(changes));
  for (const vary of ["seed", "position"]) {
    const counts = new Map();
    for (let draw = 0; draw < DRAWS; draw++) {
      const [seed, position] = vary === "seed" ? [BigInt(draw), 5] : [7n, draw];
      const token = sample(LOGITS, settings({ ...changes, seed }), position);
      counts.set(token, (counts.get(token) ?? 0) + 1);
    }
    expect([...counts.keys()].filter((token) => !expected.has(token))).toEqual([]);
    for (const [token, share] of expected) {
      const deviation = Math.sqrt(DRAWS * share * (1 - share));
      expect(Math.abs((counts.get(token) ?? 0) - DRAWS * share)).toBeLessThan(4.5 * deviation);
    }
  }
});

test("never picks a token that the filters cut", () => {
  const logits = fc.uniqueArray(fc.integer({ min: -4000, max: 4000 }), { minLength: 1, maxLength: 200 });
  const share = fc.integer({ min: 0, max: 97 }).map((step) => step / 97);
  const options = fc.record({
    temperature: fc.constantFrom(0.3, 1, 2),
    topK: fc.nat(20),
    topP: share,
    minP: share,
    seed: fc.bigInt(),
  });
  fc.assert(
    fc.property(logits, options, (steps, chosen) => {
      const values = Float32Array.from(steps, (step) => step / 500);
      expect([...expectedDistribution(values, chosen).keys()]).toContain(sample(values, chosen, 3));
    }),
    { numRuns: 1000 },
  );
});

test.each([0, 1e-6, 1e-3])("a temperature of %d picks the likeliest token", (temperature) => {
  const picks = Array.from({ length: 200 }, (_, position) => sample(LOGITS, settings({ temperature }), position));
  expect(new Set(picks)).toEqual(new Set([2]));
});

test("rounding noise in a flat distribution does not change the draws", () => {
  const logits = Float32Array.from({ length: 20_000 }, (_, id) => 3 * Math.sin(id));
  const jittered = logits.map((logit, id) => logit + 1e-5 * Math.cos(id * 7.1));
  const draws = (values) => Array.from({ length: 300 }, (_, position) => sample(values, settings(), position));
  expect(draws(jittered)).toEqual(draws(logits));
});

test("logits that are not numbers are an error, not a token", () => {
  expect(() => sample(new Float32Array(4).fill(Number.NaN), settings(), 0)).toThrow("logit of NaN");
});
