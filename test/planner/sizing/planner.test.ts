import fc from "fast-check";
import { afterEach, expect, test } from "vitest";
import { loadBinding } from "../../../src/gateway/load-binding.js";
import { ControlService } from "../../../src/gen/stator/v1/control_pb.js";
import { LoadService } from "../../../src/gen/stator/v1/load_pb.js";
import { Role } from "../../../src/gen/stator/v1/register_pb.js";
import { Planner } from "../../../src/planner/sizing/planner.js";
import { bind } from "../../../src/rpc/service-binding.js";
import { RequestStats, RequestTimer } from "../../../src/telemetry/request-stats.js";
import { TailCounts } from "../../../src/telemetry/tail-counts.js";
import { counting, MemoryMesh } from "../../support/memory-mesh.js";

const SERVICE = { name: "toy", model: "toy", role: Role.WORKER, minReplicas: 1, maxReplicas: 9, firstTokenMs: 1000 };
let mesh: MemoryMesh;
afterEach(() => mesh?.close());

/** The most that a planner asks for in a minute of one worker whose status at each time is `statusAt`'s. */
async function mostWanted(statusAt, gatewayStatus?) {
  mesh = new MemoryMesh();
  let now = 0;
  const peerWith = async (getStatus) => {
    const services = getStatus ? [bind(ControlService, { getStatus })] : [];
    const { id } = await mesh.worker(counting(), { capacity: { maxRunning: 4 } }, { services });
    return [...mesh.peers].find((peer) => peer.id === id);
  };
  const workers = [await peerWith(statusAt && (() => statusAt(now)))];
  const gateways = gatewayStatus ? [await peerWith(() => gatewayStatus)] : [];
  const planner = new Planner(SERVICE, () => now);
  let count = 1;
  for (; now < 60_000; now += 2000) count = (await planner.plan({ workers, gateways, count }))?.count ?? count;
  return count;
}

test("a worker's totals show that prompts keep it busy, though few requests are open", async () => {
  const stats = (now, share) => ({ running: 1, waiting: 0, prompts: now / 500, promptBusyMs: share * now });
  expect(await mostWanted((now) => ({ stats: stats(now, 0.9) }))).toBeGreaterThan(1);
  expect(await mostWanted((now) => ({ stats: stats(now, 0.05) }))).toBe(1);
});

test("a worker and a gateway that keep no totals are judged by their open and waiting requests", async () => {
  const alone = await mostWanted(() => ({ activeRequests: 4 }));
  expect(alone).toBe(2);
  expect(await mostWanted(() => ({ activeRequests: 4 }), { stats: { queued: 8 } })).toBeGreaterThan(alone);
});

test("a worker with no status changes nothing, and one bad status is forgotten", async () => {
  expect(await mostWanted(undefined)).toBe(1);
  const broken = { running: Number.NaN, waiting: -1, promptBusyMs: Infinity, usedBlocks: 1, totalBlocks: 0 };
  expect(await mostWanted((now) => (now < 6000 ? { stats: broken } : { activeRequests: 4 }))).toBe(2);
});

test("a gateway counts the requests of the named models against the caller's targets", async () => {
  mesh = new MemoryMesh();
  const { gateway, generate } = await mesh.gateway();
  const slowly = counting(64, () => new Promise((resolve) => setTimeout(resolve, 15)));
  await mesh.worker(slowly, {}, { services: [loadBinding(gateway.monitor)] });
  for await (const _ of generate({ input: { case: "tokens", value: { ids: [1] } }, maxTokens: 8 }));
  const { getLoad } = [...mesh.peers][0].channel.client(LoadService);
  const strict = { firstTokenMs: 2, interTokenMs: 2 };
  expect(await getLoad({ models: ["toy"], ...strict })).toMatchObject({ requests: 1, late: 1, slow: 1 });
  expect(await getLoad({ models: ["toy"], firstTokenMs: 1e6 })).toMatchObject({ requests: 1, late: 0, slow: 0 });
  expect(await getLoad({ models: ["other"], ...strict })).toMatchObject({ requests: 0 });
});

test("a worker is busy with prompts until the last has its first token or has ended", async () => {
  const stats = new RequestStats();
  const isBusy = async () => {
    const before = stats.totals.promptBusyMs;
    await new Promise(setImmediate);
    return stats.totals.promptBusyMs > before;
  };
  const timers = [new RequestTimer(stats), new RequestTimer(stats)];
  for (const timer of timers) timer.beginPrompt();
  timers[0].output(1);
  timers[0].end("ok");
  expect(await isBusy()).toBe(true);
  timers[1].end("cancelled");
  expect(await isBusy()).toBe(false);
});

test("the count over a target is wrong only for times within 5% of it", () => {
  const ms = fc.double({ min: 2, max: 600_000, noNaN: true });
  fc.assert(
    fc.property(fc.array(ms), ms, (times, target) => {
      const tail = new TailCounts();
      for (const time of times) tail.observe(time);
      expect(tail.over(target)).toBeGreaterThanOrEqual(times.filter((time) => time > target * 1.05).length);
      expect(tail.over(target)).toBeLessThanOrEqual(times.filter((time) => time > target / 1.05).length);
    }),
  );
});
