import fc from "fast-check";
import { expect, test } from "vitest";
import { FairQueue } from "../../../src/gateway/queue/fair-queue.js";
import { flowOf, PRIORITIES } from "../../../src/request/flow.js";
import { range } from "../../support/sim-scheduler.js";

const ONE_AT_A_TIME = { maxRunning: 1, maxWaiting: 1, backlogTokens: 0, isFair: false };

/** A queue over workers that are numbers. `served` has the requests that hold one, oldest first. */
function rig({ requests = Infinity, bytes = Infinity, capacity = ONE_AT_A_TIME, workers = [0] } = {}) {
  const state = { now: 0, served: [], refused: [], workers };
  const queue = new FairQueue({ requests, bytes }, () => state.now);
  function add({ name = "", weight = 1, priority = "default", tokens = 100, pin = undefined, ...rest } = {}) {
    const flow = flowOf({ priority: PRIORITIES[priority], tenant: { name, weight } });
    const request = { name, priority, tokens, pin, state: "waiting", ...rest };
    const able = () => state.workers.filter((worker) => worker === (pin ?? worker));
    request.ticket = queue.enter({
      flow,
      lane: String(pin),
      tokens,
      bytes: tokens,
      outputTokens: 0,
      isBegun: false,
      candidates: () => able().map((worker) => ({ worker, capacity, requests: 0 })),
      onTurn: (worker) => state.served.push(Object.assign(request, { state: "served", worker })),
      onRefusal: (limit) => state.refused.push(Object.assign(request, { state: "refused", limit })),
      ...rest,
    });
    return request;
  }
  function finishOne(tokens?: number) {
    const request = state.served.shift();
    request.ticket.end(tokens ?? request.tokens);
    return request;
  }
  return Object.assign(state, { queue, add, finishOne });
}

test("whatever happens, it keeps its bounds, leaves no worker idle, and gives each request one outcome", () => {
  const arrival = fc.record({
    name: fc.constantFrom("a", "b", "c"),
    priority: fc.constantFrom(...Object.keys(PRIORITIES)),
    tokens: fc.integer({ min: 1, max: 500 }),
    pin: fc.constantFrom(undefined, undefined, 0, 1),
  });
  const event = fc.oneof({ arbitrary: arrival, weight: 3 }, fc.constant("finish"), fc.nat());
  fc.assert(
    fc.property(fc.nat(8), fc.nat(2000), fc.array(event, { maxLength: 80, size: "max" }), (requests, bytes, events) => {
      const mesh = rig({ requests, bytes, workers: [0, 1] });
      const all = [];
      const waiting = () => all.filter(({ state }) => state === "waiting");
      for (const next of events) {
        if (typeof next === "object") all.push(mesh.add(next));
        else if (next === "finish" && mesh.served.length > 0) mesh.finishOne();
        else if (next !== "finish" && waiting().length > 0)
          Object.assign(waiting()[next % waiting().length], { state: "cancelled" }).ticket.end(0);
        const busy = mesh.served.map(({ worker }) => worker);
        expect(new Set(busy).size).toBe(busy.length);
        expect(mesh.queue.depth).toBe(waiting().length);
        expect(mesh.queue.depth).toBeLessThanOrEqual(requests);
        expect(waiting().reduce((sum, { tokens }) => sum + tokens, 0)).toBeLessThanOrEqual(bytes);
        for (const { pin } of waiting())
          expect(busy).toEqual(expect.arrayContaining(pin === undefined ? [0, 1] : [pin]));
      }
      while (mesh.served.length > 0) mesh.finishOne();
      for (const { ticket } of mesh.refused) ticket.end(0);
      expect([waiting(), mesh.queue.idle]).toEqual([[], true]);
    }),
    { numRuns: 300 },
  );
});

/** Each sender always has requests waiting. Gives the tokens that each was served. */
function flood(senders, turns, truth = ({ tokens }) => tokens) {
  const mesh = rig();
  const tokens = senders.map(() => 0);
  for (const [index, sender] of senders.entries()) for (const _ of range(3)) mesh.add({ ...sender, index });
  for (const _ of range(turns)) {
    const { index } = mesh.finishOne(truth(mesh.served[0]));
    tokens[index] += truth(senders[index]);
    mesh.add({ ...senders[index], index });
  }
  return tokens;
}

test("keys share by weight, in tokens and not in requests", () => {
  const sender = fc.record({ weight: fc.integer({ min: 1, max: 5 }), tokens: fc.integer({ min: 200, max: 2000 }) });
  fc.assert(
    fc.property(fc.array(sender, { minLength: 2, maxLength: 4 }), (drawn) => {
      const senders = drawn.map((each, index) => ({ ...each, name: `key-${index}` }));
      const shares = flood(senders, 2000).map((tokens, index) => tokens / senders[index].weight);
      expect(Math.max(...shares) / Math.min(...shares)).toBeLessThan(1.1);
    }),
    { numRuns: 20 },
  );
});

test("a long answer is paid for once its length is known", () => {
  const senders = ["long", "short"].map((name) => ({ name, tokens: 100 }));
  const [long, short] = flood(senders, 2000, ({ name }) => (name === "long" ? 1000 : 100));
  expect(long / short).toBeCloseTo(1, 1);
});

test("the priorities share as 64, 8 and 1", () => {
  const senders = Object.keys(PRIORITIES).map((priority) => ({ priority, tokens: 1000 }));
  const [interactive, usual, batch] = flood(senders, 7300);
  expect([interactive / batch, usual / batch].map(Math.round)).toEqual([expect.closeTo(64, -0.5), 8]);
});

test("what a key used while no other waited is not held against it", () => {
  const mesh = rig();
  for (const _ of range(100)) mesh.add({ name: "early", tokens: 5000 });
  for (const _ of range(80)) mesh.finishOne();
  for (const _ of range(20)) mesh.add({ name: "late", tokens: 5000 });
  const names = range(20).map(() => mesh.finishOne().name);
  expect(names.filter((name) => name === "early").length).toBeGreaterThanOrEqual(9);
});

test("within a key the shortest goes first, and a long one is passed for only so long", () => {
  const mesh = rig();
  for (const tokens of [1, 300, 100, 200]) mesh.add({ tokens });
  expect(range(4).map(() => mesh.finishOne().tokens)).toEqual([1, 100, 200, 300]);
  for (const tokens of [100, 1000, 100]) mesh.add({ tokens });
  let passed = 0;
  for (; mesh.served[0].tokens === 100 && passed < 1000; passed++) {
    mesh.add({ tokens: 100 });
    mesh.finishOne();
  }
  expect(passed).toBeGreaterThan(60);
  expect(passed).toBeLessThan(80);
});

test("a full queue refuses its heaviest user, never what has begun", () => {
  const mesh = rig({ requests: 4 });
  const flooded = range(6).map(() => mesh.add({ name: "flood" }));
  const quiet = mesh.add({ name: "quiet" });
  const resumed = mesh.add({ name: "flood", isBegun: true });
  expect(flooded.map(({ state }) => state)).toEqual(["served", "waiting", "waiting", "refused", "refused", "refused"]);
  expect([quiet.state, resumed.state, flooded[5].limit]).toEqual(["waiting", "waiting", "4 requests"]);
});

test("a worker is busy by its backlog, which holds up neither a light key, a short prompt nor a higher priority", () => {
  const mesh = rig({ capacity: { maxRunning: 0, maxWaiting: 100, backlogTokens: 3000, isFair: true } });
  const states = (count, fields) => range(count).map(() => mesh.add(fields).state);
  expect(states(4, { name: "flood", tokens: 1000 })).toEqual(["served", "served", "served", "waiting"]);
  expect(states(1, { name: "flood", tokens: 10 })).toEqual(["served"]);
  expect(states(2, { name: "quiet", tokens: 1000 })).toEqual(["served", "waiting"]);
  expect(states(2, { name: "person", priority: "interactive", tokens: 1000 })).toEqual(["served", "served"]);
});

test("the time to drain follows the pace at which requests have left", () => {
  const mesh = rig();
  for (const _ of range(31)) mesh.add();
  for (const _ of range(10)) {
    mesh.now += 500;
    mesh.finishOne();
  }
  expect(mesh.queue.drainMs).toBeCloseTo(20 * 500);
});

test("when the last worker goes, all are let go to wait for another", () => {
  const mesh = rig();
  const [, ...waiting] = range(3).map(() => mesh.add());
  mesh.workers = [];
  mesh.queue.release();
  expect(waiting).toMatchObject(range(2).map(() => ({ state: "served", worker: undefined })));
});
