import { describe, expect, test } from "vitest";
import { blockHashes } from "../../src/kv/block-hash.js";
import { idleLoad } from "../../src/kv/cache-change.js";
import { promptOfTokens } from "../../src/router/prompt.js";
import { Router } from "../../src/router/router.js";
import { createPolicy, POLICY_NAMES } from "../../src/router/routing-policy.js";
import { DEFAULT_PREFILL_WEIGHT } from "../../src/router/scorers/cache-miss.js";
import { range } from "../support/sim-scheduler.js";

function routerOf(policy, blockSizes = [4, 4, 4], prefillWeight = DEFAULT_PREFILL_WEIGHT) {
  const clock = { now: 0 };
  const router = new Router(createPolicy({ router: policy, prefillWeight }), () => clock.now);
  const targets = blockSizes.map((size) => router.view.addTarget(size));
  const send = (tokens: number[], candidates = targets) => {
    const prompt = promptOfTokens(tokens);
    const decision = router.decide(candidates, prompt);
    return { ...decision, ...router.book(decision, prompt), column: decision.target.column };
  };
  const overlaps = (tokens: number[]) =>
    [...router.view.overlaps(promptOfTokens(tokens)).blocks].slice(0, targets.length);
  return { router, view: router.view, targets, clock, send, overlaps };
}

describe.each(POLICY_NAMES)("the %s policy", (name) => {
  test("uses every candidate and no other, and its books return to zero", () => {
    const { router, targets, send } = routerOf(name);
    const sent = range(60).map((first) => send(range(20, 100 * first), targets.slice(1)));
    expect(new Set(sent.map(({ column }) => column))).toEqual(new Set([1, 2]));
    for (const [index, booking] of sent.entries()) {
      if (index % 2) booking.prefilled();
      booking.release();
      booking.release();
      booking.prefilled();
    }
    expect([router.bookings, ...targets.flatMap((target) => [target.prefillTokens, target.contextTokens])]).toEqual(
      Array(7).fill(0),
    );
  });
});

test("at a weight of 1 the costs are Dynamo's: overlaps 2, 5, 8 and loads 10, 5, 9 give 18, 10, 11 blocks", () => {
  const { router, view, targets } = routerOf("kv", [4, 4, 4], 1);
  for (const [index, [overlap, load]] of [
    [2, 10],
    [5, 5],
    [8, 9],
  ].entries()) {
    view.store(targets[index], blockHashes(range(4 * overlap), 4));
    targets[index].report({ ...idleLoad(0), prefillTokens: 0, contextTokens: 4 * load, totalBlocks: 1e6 });
  }
  const prompt = promptOfTokens(range(40));
  expect(targets.map((target) => Math.round(router.decide([target], prompt).cost / 4))).toEqual([18, 10, 11]);
  expect(router.decide(targets, prompt)).toMatchObject({ target: targets[1], overlapTokens: 20 });
});

test.each([
  [undefined, 0, 200],
  [4, 1, 300],
])("at a queue weight of %s, 100 queued tokens against 300 of context go to worker %i", (queueWeight, column, cost) => {
  const router = new Router(createPolicy({ router: "least-loaded", prefillWeight: 1, queueWeight }));
  const targets = [4, 4].map((size) => router.view.addTarget(size));
  targets[0].report({ ...idleLoad(0), prefillTokens: 100, contextTokens: 100 });
  targets[1].report({ ...idleLoad(0), contextTokens: 300 });
  expect(router.decide(targets, promptOfTokens([1]))).toMatchObject({ target: targets[column], cost });
});

test("least-loaded counts other routers' requests from reports, and its own only once", () => {
  const { targets, send } = routerOf("least-loaded", [4, 4]);
  const own = send(range(100), [targets[0]]);
  targets[0].report({ ...idleLoad(0), prefillTokens: 100, contextTokens: 100, totalBlocks: 99 });
  targets[1].report({ ...idleLoad(0), prefillTokens: 0, contextTokens: 250, totalBlocks: 99 });
  expect(send([1])).toMatchObject({ column: 0, cost: 200 });
  own.release();
  expect(targets[0].contextTokens).toBe(1);
});

test("a routed prompt's blocks are expected until its events are due, and not after a cancel", () => {
  const { send, overlaps, clock } = routerOf("kv", [4]);
  send(range(12)).release();
  expect(overlaps(range(12))).toEqual([0]);
  const answered = send(range(12));
  answered.prefilled();
  answered.release();
  expect(overlaps(range(20))).toEqual([3]);
  clock.now += 1000;
  expect(overlaps(range(20))).toEqual([0]);
});

test.each([false, true])("a burst with one system prompt spreads evenly (already cached on one worker: %s)", (warm) => {
  const { view, targets, send } = routerOf("kv");
  if (warm) view.store(targets[0], blockHashes(range(1000), 4));
  const columns = range(24).map((user) => send([...range(1000), ...range(8, 5000 + 10 * user)]).column);
  expect(columns[1]).toBe(columns[0]);
  for (const { column } of targets)
    expect(columns.filter((chosen) => chosen === column).length).toBeGreaterThanOrEqual(7);
});

test("a conversation of its own stays with its worker under a load that would send a burst away", () => {
  const { view, targets, send } = routerOf("kv", [4, 4]);
  view.store(targets[0], blockHashes(range(1000), 4));
  for (const other of range(8, 1)) send(range(1000, 2000 * other), [targets[0]]).prefilled();
  expect(send(range(1010)).column).toBe(0);
});

test("new conversations fill every cache, though only one has the chat template yet", () => {
  const { view, targets, send, clock } = routerOf("kv", [4, 4]);
  for (const target of targets)
    target.report({ ...idleLoad(0), prefillTokens: 0, contextTokens: 0, totalBlocks: 1000 });
  const columns = range(6).map((conversation) => {
    const tokens = [...range(24), ...range(1000, 1000 * (conversation + 1))];
    const booking = send(tokens);
    view.store(booking.target, blockHashes(tokens, 4));
    booking.release();
    clock.now += 1000;
    return booking.column;
  });
  expect(columns.sort()).toEqual([0, 0, 0, 1, 1, 1]);
});

test("a worker without events is taken to keep a prompt for two minutes after its last use", () => {
  const { view, targets, send, overlaps, clock } = routerOf("kv", [4]);
  view.guess(targets[0]);
  send(range(16)).release();
  clock.now = 100_000;
  send(range(8)).release();
  expect(overlaps(range(16))).toEqual([4]);
  clock.now = 130_000;
  expect(overlaps(range(16))).toEqual([2]);
  clock.now = 230_000;
  expect([overlaps(range(16)), view.index.size]).toEqual([[0], 0]);
});

test("workers with different block sizes are each matched at their own", () => {
  const { view, targets, overlaps } = routerOf("kv", [4, 6, 0]);
  view.store(targets[0], blockHashes(range(12), 4));
  view.store(targets[1], blockHashes(range(24), 6));
  expect(overlaps(range(20))).toEqual([3, 3, 0]);
});

test("a target's prefill rate rises with quick first tokens, and falls with a slow one", () => {
  const { targets, clock, send } = routerOf("least-loaded", [4]);
  const rateAfter = (tokens, ms, end = "prefilled") => {
    const booking = send(range(tokens));
    clock.now += ms;
    booking[end]();
    booking.release();
    return targets[0].prefillRate;
  };
  expect(rateAfter(800, 800)).toBe(1000);
  expect(rateAfter(100, 900)).toBe(1000);
  expect(rateAfter(900, 1)).toBe(1800);
  expect(rateAfter(5000, 1, "release")).toBe(1800);
  expect(rateAfter(1000, 4000)).toBe(250);
});
