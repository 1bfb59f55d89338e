import { afterEach, expect, test, vi } from "vitest";
import { Steering } from "../../../src/engine/sampling/steering.js";

afterEach(() => vi.restoreAllMocks());

/** Picks 200 tokens under a grammar whose masks move a made-up clock on. */
function run(msOf: (position: number) => number) {
  let [now, position] = [0, 1];
  vi.spyOn(performance, "now").mockImplementation(() => now);
  const mask = () => {
    now += msOf(position);
  };
  const matcher = { mask, mayEnd: () => false, accept: () => true, close() {} };
  const request = { tokens: [0], stopTokenIds: [], sampling: { temperature: 0 } };
  const steering = new Steering(request, { generatedCount: 0, repetitionPenalty: 1, logitBias: {} }, matcher);
  for (; position <= 200 && !steering.failure; position++) steering.pick(Float32Array.of(1, 2), position);
  return { tokens: position - 1, failure: steering.failure };
}

test("a grammar that holds up the engine at every token ends its request", () => {
  expect(run(() => 500)).toEqual({ tokens: 7, failure: expect.stringContaining("over 50 ms for each token") });
});

test("a pause now and then does not", () => {
  expect(run((position) => (position % 40 === 0 ? 60_000 : 5))).toEqual({ tokens: 200, failure: undefined });
});
