import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { History, SAMPLE_INTERVAL_MS } from "../../src/dashboard/history.js";
import { readingOf } from "../../src/dashboard/tally.js";
import { RequestStats } from "../../src/telemetry/request-stats.js";

let [a, b]: RequestStats[] = [];
let history: History;

beforeEach(() => {
  vi.useFakeTimers({ toFake: ["Date", "performance"] });
  [a, b] = [new RequestStats(), new RequestStats()];
  const monitor = { byModel: new Map(Object.entries({ a, b })), refusals: 0 };
  history = new History(() => readingOf(monitor));
});
afterEach(() => vi.useRealTimers());

function pass(seconds: number) {
  for (let ms = 0; ms < seconds * 1000; ms += SAMPLE_INTERVAL_MS) {
    vi.advanceTimersByTime(SAMPLE_INTERVAL_MS);
    history.sample();
  }
  return history.samples.at(-1);
}

test("a sample covers ten seconds of all models, and the headline a minute", () => {
  pass(20);
  // The median is the 50th of 80 in (50, 75] ms, and the 95th is the 15th of 20 in (500, 1000].
  a.firstToken.observe(0.06, 80);
  b.firstToken.observe(0.7, 20);
  a.interToken.observe(1000);
  b.queueWait.observe(0.7, 20);
  Object.assign(a, { queued: 3 });
  Object.assign(a, { promptTokens: 300, cachedTokens: 100, outputTokens: 150 });
  Object.assign(b, { promptTokens: 100, outputTokens: 50 });
  Object.assign(b.outcomes, { ok: 4, invalid: 1 });
  expect(pass(10)).toEqual({
    at: Date.now(),
    firstToken: { p50: 65.625, p95: 875 },
    interToken: { p50: 180_000, p95: 180_000 },
    queueWait: { p50: 750, p95: 975 },
    queued: 3,
    failuresPerSecond: 0.1,
    tokensPerSecond: 20,
    inputsPerSecond: 0,
    requestsPerSecond: 0.5,
    hitRate: 0.25,
  });
  expect(pass(2)).toMatchObject({ firstToken: null, interToken: null, tokensPerSecond: 0, hitRate: null });
  pass(46);
  expect(history.lastMinute.hitRate).toBe(0.25);
  pass(2);
  expect(history.lastMinute.hitRate).toBeNull();
});

test("only five minutes are kept", () => {
  pass(1000);
  expect(history.samples).toHaveLength(150);
  expect(Date.now() - history.samples[0].at).toBe(298_000);
});
