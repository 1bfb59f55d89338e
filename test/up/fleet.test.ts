import fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Fleet } from "../../src/up/fleet.js";
import { signatureOf } from "../../src/up/replica.js";
import { silent } from "../support/local-mesh.js";
import { plan } from "./support.js";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const BROKEN = 13;

/** Processes that take a moment to start and to stop. One with a `maxQueue` of 13 cannot start. */
function fleetOn(room = Infinity, onChange = (_processes, _fleet): unknown => undefined) {
  const processes = new Set();
  const change = () => onChange([...processes], fleet);
  const start = (replica) => {
    const own = { replica, isReady: false, end: undefined };
    const ended = new Promise((resolve, reject) => {
      own.end = (error) => processes.delete(own) && (error ? reject(error) : resolve());
    });
    const started = new Promise((resolve) =>
      setTimeout(() => {
        if (replica.values.maxQueue === BROKEN) return own.end(new Error("it is broken"));
        own.isReady = !own.isStopping;
        if (own.isReady) resolve();
      }, 1000),
    );
    const stop = async () => {
      Object.assign(own, { isReady: false, isStopping: true });
      change();
      setTimeout(own.end, 500);
    };
    processes.add(own);
    change();
    return { started, ended, stop };
  };
  const fleet = new Fleet({ start, fits: (replicas) => replicas.length <= room }, silent);
  const want = (services) => {
    const { children } = plan(services, { common: { threads: 1 } });
    fleet.want(children, Object.keys(services));
    return children;
  };
  const queues = () => [...processes].map(({ replica }) => replica.values.maxQueue);
  return { fleet, processes, want, queues };
}

test("any run of edits ends with the wanted processes, never shares a port, and leaves no model unserved", async () => {
  const service = fc.record({ replicas: fc.integer({ min: 1, max: 3 }), maxQueue: fc.constantFrom(1, 2, BROKEN) });
  const edit = fc.tuple(fc.constantFrom("a", "b"), service, fc.constantFrom(0, 300, 1200, 60_000));
  const property = async (edits, meshPort, room) => {
    let hasBegun = false;
    const faults = [];
    const { fleet, processes, want } = fleetOn(room, (all, own) => {
      const ports = all.map(({ replica }) => replica.values.meshPort).filter(Boolean);
      if (new Set(ports).size < ports.length) faults.push("a shared port");
      const isCovered = all.some(({ isReady }) => isReady) || own.isReplacing("a") || own.isReplacing("b");
      if (hasBegun && !isCovered) faults.push("no worker, and requests are not held");
    });
    const apply = (name, settings) => want({ [name]: { role: "worker", meshPort, ...settings } });
    apply("a", { replicas: 2, maxQueue: 1 });
    await vi.runAllTimersAsync();
    hasBegun = true;
    for (const [name, settings, waitMs] of edits) {
      apply(name, settings);
      await vi.advanceTimersByTimeAsync(waitMs);
    }
    await vi.runAllTimersAsync();
    expect([...processes].some(({ isReady }) => isReady)).toBe(true);
    const wanted = apply("a", { replicas: 2, maxQueue: 3 });
    await vi.runAllTimersAsync();
    expect(fleet.replicas.map(signatureOf).sort()).toEqual(wanted.map(signatureOf).sort());
    expect([faults, fleet.isReplacing("a"), fleet.failureOf("a")]).toEqual([[], false, undefined]);
  };
  const inputs = [fc.array(edit, { maxLength: 4 }), fc.constantFrom(0, 9000), fc.constantFrom(3, Infinity)];
  await fc.assert(fc.asyncProperty(...inputs, property), { numRuns: 60 });
});

test("replaces one replica at a time, each after its successor is ready", async () => {
  const counts = [];
  const { want, queues } = fleetOn(Infinity, (all) =>
    counts.push([all.length, all.filter((each) => each.isReady).length]),
  );
  want({ worker: { replicas: 3, maxQueue: 1 } });
  await vi.runAllTimersAsync();
  counts.length = 0;
  want({ worker: { replicas: 3, maxQueue: 2 } });
  await vi.runAllTimersAsync();
  expect([queues(), new Set(counts.map(String))]).toEqual([[2, 2, 2], new Set(["4,3"])]);
});

test.each([Infinity, 1])("with room for %s, a successor that cannot start leaves the old one serving", async (room) => {
  const { fleet, want, queues } = fleetOn(room);
  fleet.onFailure = vi.fn();
  for (const maxQueue of [1, BROKEN]) {
    want({ worker: { maxQueue } });
    await vi.runAllTimersAsync();
  }
  expect([queues(), fleet.onFailure.mock.calls]).toEqual([[1], [["worker", "it is broken"]]]);
});

test("a replica that an operator has drained stays away until its service is wanted again", async () => {
  const { fleet, processes, want } = fleetOn();
  want({ worker: { replicas: 2 } });
  await vi.runAllTimersAsync();
  [...processes][0].end();
  await vi.runAllTimersAsync();
  expect([fleet.count("worker"), processes.size]).toEqual([1, 1]);
  want({ worker: { replicas: 2 } });
  expect([fleet.count("worker"), processes.size]).toEqual([2, 2]);
});

test("has started once the successors of processes that were replaced while starting are ready", async () => {
  const { fleet, want, processes } = fleetOn();
  want({ worker: { maxQueue: 1 } });
  let readyThen;
  void fleet.started().then(() => (readyThen = [...processes].map(({ isReady }) => isReady)));
  want({ worker: { maxQueue: 2 } });
  await vi.runAllTimersAsync();
  expect(readyThen).toEqual([true]);
});

test.each([
  [{ kvCacheTokens: 4096 }, true],
  [{}, false],
])("a new service leaves a worker with %j alone only if its share is fixed", async (sized, isKept) => {
  const { want, processes } = fleetOn();
  want({ worker: sized });
  await vi.runAllTimersAsync();
  const [first] = processes;
  want({ worker: sized, other: { role: "worker", model: "o/other" } });
  await vi.runAllTimersAsync();
  expect(processes.has(first)).toBe(isKept);
});
