import fc from "fast-check";
import { expect, test } from "vitest";
import { flowOf, PRIORITIES } from "../../../src/request/flow.js";
import { engineRequest, range, SimScheduler } from "../../support/sim-scheduler.js";

const flow = (priority, name = "", weight = 1) => flowOf({ priority: PRIORITIES[priority], tenant: { name, weight } });
let made = 0;
/** No two share a block. */
const request = (length, maxTokens, ...whose) =>
  engineRequest(range(length, made++), maxTokens, { flow: flow(...whose) });
const steps = (sim, count) => range(count).map(() => sim.step());

test("priorities and tenants never change an answer, leak a block or leave a request waiting", () => {
  const arrival = fc.record({
    length: fc.integer({ min: 1, max: 20 }),
    first: fc.nat(2),
    maxTokens: fc.integer({ min: 1, max: 20 }),
    priority: fc.constantFrom(...Object.keys(PRIORITIES)),
    tenant: fc.constantFrom("a", "b", "c"),
    wait: fc.nat(3),
    cancels: fc.option(fc.nat(), { freq: 2 }),
  });
  const shape = fc.record({
    blockSize: fc.integer({ min: 2, max: 5 }),
    blockCount: fc.integer({ min: 12, max: 30 }),
    maxSequences: fc.integer({ min: 1, max: 5 }),
    prefillChunkTokens: fc.integer({ min: 1, max: 24 }),
  });
  let pauses = 0;
  fc.assert(
    fc.property(shape, fc.array(arrival, { maxLength: 20, size: "max" }), (options, arrivals) => {
      const sim = new SimScheduler(options);
      const requests = arrivals.map(({ length, first, maxTokens, priority, tenant }) =>
        engineRequest(range(length, first), maxTokens, { flow: flow(priority, tenant) }),
      );
      const cancelled = new Set();
      for (const [id, { wait, cancels }] of arrivals.entries()) {
        sim.add(requests[id]);
        for (const chunks of steps(sim, wait)) expect(chunks.length).toBeLessThanOrEqual(options.maxSequences);
        if (cancels === null) continue;
        cancelled.add(cancels % (id + 1));
        sim.scheduler.cancel(cancels % (id + 1));
      }
      sim.finish();
      for (const [id, { tokens }] of sim.answers) {
        const alone = new SimScheduler(options).run(requests[id]).tokens;
        expect(tokens).toEqual(cancelled.has(id) ? alone.slice(0, tokens.length) : alone);
      }
      expect(sim.scheduler.load).toMatchObject({ usedBlocks: 0, prefillTokens: 0 });
      pauses += sim.scheduler.pauses;
    }),
    { numRuns: 300 },
  );
  expect(pauses).toBeGreaterThan(100);
});

test.each([
  ["slot", { maxSequences: 3, blockCount: 400 }],
  ["block", { maxSequences: 8, blockCount: 26 }],
])("with every %s held by batch answers, an interactive request has its token at the next step", (_, options) => {
  const sim = new SimScheduler({ ...options, prefillChunkTokens: 100 });
  for (const _ of range(4)) sim.add(request(20, 60, "batch"));
  steps(sim, 4);
  const id = sim.add(request(24, 2, "interactive"));
  sim.step();
  expect(sim.answers.get(id).tokens).toHaveLength(1);
  expect(sim.scheduler.pauses).toBeGreaterThan(0);
});

test("a paused answer goes on from its cached blocks", () => {
  const sim = new SimScheduler({ maxSequences: 1, blockCount: 400 });
  const id = sim.add(request(16, 60, "batch"));
  steps(sim, 30);
  sim.add(request(4, 1, "default"));
  const [, [resumed]] = steps(sim, 2);
  expect(resumed).toMatchObject({ sequence: id, position: 44 });
});

test("no one pauses a higher priority, its own flow, or another tenant's only answer", () => {
  const sim = new SimScheduler({ maxSequences: 2, blockCount: 400 });
  sim.add(request(4, 50, "interactive", "a"));
  sim.add(request(4, 50, "default", "b"));
  sim.step();
  for (const whose of [["batch"], ["default", "b"], ["default", "c"]]) sim.add(request(4, 1, ...whose));
  steps(sim, 10);
  expect(sim.scheduler).toMatchObject({ pauses: 0, load: { running: 2, waiting: 3 } });
});

test("a light tenant takes slots from one that holds far more", () => {
  const sim = new SimScheduler({ maxSequences: 12, blockCount: 400, prefillChunkTokens: 100 });
  for (const _ of range(16)) sim.add(request(4, 100, "default", "flood"));
  steps(sim, 3);
  const ids = range(3).map(() => sim.add(request(4, 20, "default", "quiet")));
  steps(sim, 5);
  expect(ids.map((id) => sim.answers.get(id).tokens.length)).toEqual([5, 5, 0]);
});

test("a step that ends a light flow's prompt takes nothing from a backlog", () => {
  const sim = new SimScheduler({ blockCount: 400 });
  for (const _ of range(4)) sim.add(request(100, 1, "default", "flood"));
  sim.step();
  const id = sim.add(request(5, 1, "default", "quiet"));
  expect(sim.step().map(({ sequence }) => sequence)).toEqual([id]);
});

/** Keeps eight requests of each flow open, and gives the tokens that each has had computed. */
function flood(flows, stepCount, [length, maxTokens]) {
  const sim = new SimScheduler({ maxSequences: 4, blockCount: 200, blockSize: 16, prefillChunkTokens: 256 });
  const [owners, open, tokens] = [[], flows.map(() => []), flows.map(() => 0)];
  for (const _ of range(stepCount)) {
    for (const [index, whose] of flows.entries()) {
      open[index] = open[index].filter((id) => !sim.answers.get(id).finish);
      while (open[index].length < 8) {
        open[index].push(sim.add(request(length, maxTokens, ...whose)));
        owners.push(index);
      }
    }
    for (const chunk of sim.step()) tokens[owners[chunk.sequence]] += chunk.tokens.length;
  }
  return tokens;
}

test.each([
  ["prompts", [200, 1]],
  ["answers", [8, 40]],
])("tenants that flood it with %s get tokens by their weights", (_, lengths) => {
  const flows = [
    ["default", "a", 3],
    ["default", "b", 1],
  ];
  const [heavy, light] = flood(flows, 3000, lengths);
  expect(Math.abs(heavy / light / 3 - 1)).toBeLessThan(0.15);
});

test("batch gets a small share of a worker that interactive requests flood", () => {
  const [interactive, batch] = flood([["interactive"], ["batch"]], 2000, [200, 4]);
  expect(batch / interactive).toBeGreaterThan(1 / 100);
  expect(batch / interactive).toBeLessThan(1 / 30);
});

test("a paused batch answer whose turn has come holds up no interactive request", () => {
  const sim = new SimScheduler({ maxSequences: 2, blockSize: 16, blockCount: 2000, prefillChunkTokens: 8192 });
  sim.add(request(4, 500, "batch"));
  sim.step();
  for (const _ of range(2)) sim.add(request(6000, 500, "default"));
  steps(sim, 3);
  for (const _ of range(3)) {
    const id = sim.add(request(2000, 1, "interactive"));
    sim.step();
    expect(sim.answers.get(id).tokens).toHaveLength(1);
    sim.step();
  }
});
