import fc from "fast-check";
import { expect, test } from "vitest";
import { distributionOf } from "../../src/load/report/latencies.js";
import { reportOf, success } from "./support/samples.js";

test("percentiles are the nearest ranks of the sorted values, within 0.1%", () => {
  const durations = fc.array(fc.double({ min: 0.01, max: 1e8, noNaN: true }), {
    minLength: 1,
    maxLength: 300,
    size: "max",
  });
  fc.assert(
    fc.property(durations, (values) => {
      const { percentiles, p50, p90, p99, mean } = distributionOf(values);
      const sorted = values.toSorted((a, b) => a - b);
      const errors = percentiles.map((value, percent) => {
        const exact = sorted.find((_, index) => 100 * (index + 1) >= percent * sorted.length);
        return Math.abs(value / exact - 1);
      });
      expect(Math.max(...errors)).toBeLessThan(0.0011);
      expect([p50, p90, p99]).toEqual([percentiles[50], percentiles[90], percentiles[99]]);
      expect((mean * values.length) / sorted.reduce((sum, value) => sum + value)).toBeCloseTo(1, 9);
    }),
    { numRuns: 50 },
  );
});

test("a small run has the figures that arithmetic gives", () => {
  const report = reportOf([
    success({ dueAt: 1000, sentAt: 1010, firstTokenAt: 1100, lastTokenAt: 1500, endedAt: 1520 }),
    success({ dueAt: 2000, sentAt: 2030, firstTokenAt: 2300, lastTokenAt: 2300, endedAt: 2300, outputTokens: 1 }),
    success({
      dueAt: 2000,
      sentAt: 2020,
      firstTokenAt: 2800,
      lastTokenAt: 3000,
      endedAt: 3080,
      worker: "w2",
      promptTokens: 300,
    }),
    { ok: false, dueAt: 3000, endedAt: 5000, kind: "timeout", message: "slow" },
  ]);
  expect(report).toMatchObject({
    durationSeconds: 4,
    requests: { succeeded: 3, failed: 1 },
    tokens: { prompt: 500, cached: 150, output: 11 },
    cacheHitRate: 0.3,
    throughput: { requests: 0.75, promptTokens: 125, outputTokens: 2.75 },
    timeToFirstToken: { count: 3, mean: 400, p50: expect.closeTo(300, 0), p99: 800 },
    timePerOutputToken: { count: 2, mean: 75 },
    interTokenLatency: { count: 12, mean: 100 },
    endToEndLatency: { mean: 1900 / 3 },
    sendDelay: { mean: 20 },
    errors: [{ kind: "timeout", count: 1, example: "slow" }],
    workers: [
      { id: "w1", requests: 2, promptTokens: 200, outputTokens: 6, cacheHitRate: 0.5 },
      { id: "w2", requests: 1, promptTokens: 300, outputTokens: 5, cacheHitRate: 1 / 6 },
    ],
  });
});

test("a missing count of cached tokens is 0 only if another request has one", () => {
  const silent = success({ cachedTokens: undefined });
  expect(reportOf([silent])).toMatchObject({ cacheHitRate: null, tokens: { cached: null } });
  expect(reportOf([silent, success()]).cacheHitRate).toBe(0.25);
});

test("the timeline spreads an answer's tokens over the time that they took", () => {
  const long = success({ firstTokenAt: 500, lastTokenAt: 2000, endedAt: 2000, outputTokens: 30 });
  const last = success({ firstTokenAt: 2000, lastTokenAt: 2000, endedAt: 2000, outputTokens: 1, cachedTokens: 0 });
  expect(reportOf([...Array(15).fill(long), last]).timeline).toEqual([
    { seconds: 0.5, outputTokensPerSecond: expect.closeTo(150), cacheHitRate: 0.5 },
    { seconds: 1.5, outputTokensPerSecond: expect.closeTo(301), cacheHitRate: 0 },
  ]);
});
