import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { BASE } from "../../../bench/support/planner/scenarios.js";
import { simulate } from "../../../bench/support/planner/simulate.js";
import { HOUR_MS } from "../../../bench/support/planner/workloads.js";
import { exponential, randomFrom } from "../../../src/load/random.js";
import { LEAST_HOLD_MS } from "../../../src/planner/sizing/hold.js";
import { Sizer } from "../../../src/planner/sizing/sizer.js";
import { StartUpTimer } from "../../../src/planner/sizing/start-up.js";

const TICK_MS = 2000;
const LIMITS = { minReplicas: 0, maxReplicas: 20, firstTokenMs: 4000, interTokenMs: 100 };

/** Poisson arrivals of one size, at the rate a second that `rateAt` gives for each minute. */
function arrivals(minutes, rateAt, { promptTokens = 2000, outputTokens = 200, seed = 1 } = {}) {
  const random = randomFrom(seed);
  const list = [];
  for (let atMs = 0; atMs < minutes * 60_000; atMs += exponential(1000 / rateAt(atMs / 60_000), random))
    list.push({ atMs, promptTokens, outputTokens });
  return list;
}

/** Workers that keep no totals and share `requests`, and that start at once. Gives the counts over time. */
function follow(sizer, ticks, requestsAt, { count = 1, queued = 0, slots = 10 } = {}) {
  return Array.from({ length: ticks }, (_, tick) => {
    const each = requestsAt(tick) / count;
    const report = { running: Math.min(each, slots), waiting: Math.max(0, each - slots), slots, cacheUse: 0 };
    const workers = Array.from({ length: count }, (_, id) => ({ id: `${id}`, ...report }));
    const gateways = [{ id: "gateway", queued }];
    count = sizer.decide({ atMs: tick * TICK_MS, count, ready: count, workers, gateways })?.count ?? count;
    return count;
  });
}

test("whatever is reported, a decision is a change within the range, has a reason, and never soon undoes a rise", () => {
  const amount = fc.oneof(fc.constant(0), fc.nat(10), fc.nat(100_000));
  const totals = fc.record({ prompts: amount, promptBusyMs: amount, interTokens: amount, interTokenMs: amount });
  const worker = fc.record({
    running: amount,
    waiting: amount,
    slots: fc.nat(64),
    cacheUse: fc.constantFrom(0, 0.01, 1),
    totals: fc.option(totals, { nil: undefined }),
  });
  const moment = fc.record({
    gapMs: fc.constantFrom(0, TICK_MS, TICK_MS, 20_000, HOUR_MS),
    workers: fc.array(worker, { maxLength: 3 }),
    gateway: fc.record({ queued: amount, totals: fc.record({ requests: amount, late: amount, slow: amount }) }),
  });
  const target = fc.option(fc.integer({ min: 1, max: 10_000 }), { nil: undefined });
  const moments = fc.array(moment, { minLength: 20, maxLength: 40 });
  fc.assert(
    fc.property(fc.nat(3), fc.nat(9), target, target, moments, (minReplicas, more, firstTokenMs, interTokenMs, all) => {
      const [least, maxReplicas] = [Math.max(minReplicas, 1), Math.max(minReplicas, 1) + more];
      const sizer = new Sizer({ minReplicas, maxReplicas, firstTokenMs, interTokenMs });
      let [atMs, count, roseAtMs] = [0, least, -Infinity];
      for (const { gapMs, workers: reports, gateway } of all) {
        atMs += gapMs;
        const workers = reports.map((report, id) => ({ id: `${id}`, ...report }));
        const gateways = [{ id: "gateway", ...gateway }];
        const decision = sizer.decide({ atMs, count, ready: workers.length, workers, gateways });
        if (!decision) continue;
        expect(Number.isInteger(decision.count) && decision.count !== count).toBe(true);
        expect(decision.count).toBeGreaterThanOrEqual(least);
        expect(decision.count).toBeLessThanOrEqual(maxReplicas);
        expect(decision.reason).toMatch(/^(?!.*(NaN|Infinity)).*\d/);
        if (decision.count > count) roseAtMs = atMs;
        else expect(atMs - roseAtMs).toBeGreaterThanOrEqual(LEAST_HOLD_MS);
        count = decision.count;
      }
    }),
  );
});

test("a load that comes and goes every minute or two is soon left alone", () => {
  fc.assert(
    fc.property(fc.integer({ min: 5, max: 60 }), fc.integer({ min: 15, max: 80 }), (half, high) => {
      const counts = follow(new Sizer(LIMITS), 1800, (tick) => (Math.floor(tick / half) % 2 ? high : 2));
      const lateFalls = counts.filter((count, tick) => tick > 900 && count < counts[tick - 1]);
      expect(lateFalls.length).toBeLessThanOrEqual(1);
    }),
    { numRuns: 8 },
  );
});

test("workers that keep no totals are sized by their slots, and go back to one", () => {
  const counts = follow(new Sizer(LIMITS), 900, (tick) => (tick < 450 ? 50 : 0));
  expect(counts[449]).toBeGreaterThanOrEqual(6);
  expect(counts[449]).toBeLessThanOrEqual(8);
  expect(counts.at(-1)).toBe(1);
});

test("a queue that its own workers have room for adds none of them", () => {
  expect(new Set(follow(new Sizer(LIMITS), 100, () => 3, { queued: 500 }))).toEqual(new Set([1]));
});

test("nothing is removed while no worker reports", () => {
  const sizer = new Sizer(LIMITS);
  for (let atMs = 0; atMs < HOUR_MS; atMs += 10_000)
    expect(sizer.decide({ atMs, count: 5, ready: 5, workers: [], gateways: [] })).toBeUndefined();
});

test("a start is timed from the rise to the ready worker, and one that was called off is not", () => {
  const timer = new StartUpTimer();
  const history = [
    [0, 1, 1],
    [10, 3, 1],
    [20, 1, 1],
    [100, 2, 1],
    [107, 2, 2],
  ];
  for (const [seconds, count, ready] of history) timer.observe({ atMs: seconds * 1000, count, ready });
  expect(timer.ms).toBe(7000);
});

describe("on simulated workers", () => {
  test("a steady load meets the targets, and the count settles", () => {
    const steady = arrivals(60, () => 5);
    const { met, changes } = simulate(steady, BASE, [12], true);
    expect(met).toBeGreaterThan(0.99);
    expect(changes.at(-1).count).toBeLessThan(8);
    expect(changes.filter(({ atMs }) => atMs > HOUR_MS / 2).length).toBeLessThanOrEqual(4);
  });

  test("a tenfold swing meets the targets with fewer workers than its peak has", () => {
    const swing = arrivals(90, (minute) => 3.3 - 2.7 * Math.cos((2 * Math.PI * minute) / 90));
    const { met, workerHours, changes } = simulate(swing, BASE, [2], true);
    expect(met).toBeGreaterThan(0.99);
    expect(workerHours).toBeLessThan(0.75 * 1.5 * Math.max(...changes.map(({ count }) => count)));
  });

  test.each([
    ["long prompts", { promptTokens: 8000, outputTokens: 10 }, 1, /^computing prompts/],
    ["long answers", { promptTokens: 50, outputTokens: 1500 }, 0, /^(room in the batch|target-inter-token)/],
  ])("with prefill apart, %s grow only their own service", (_, lengths, service, reason) => {
    const load = arrivals(10, () => 3, lengths);
    const { changes } = simulate(load, BASE, [1, 1], true);
    expect(new Set(changes.map((change) => change.service))).toEqual(new Set([service]));
    expect(changes[0].reason).toMatch(reason);
  });
});
