import { expect, onTestFinished, test, vi } from "vitest";
import { Notifier } from "../../src/common/notifier.js";
import { Role } from "../../src/gen/stator/v1/register_pb.js";
import { ManagedService } from "../../src/planner/managed-service.js";

test("times a restart from the loss of the worker, and not from its first start", async () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const worker = { state: "ready", instance: { role: Role.WORKER, card: { name: "a" } } };
  const parts = { peers: [worker], scaler: { count: () => 1, failureOf() {} }, changes: new Notifier() };
  const service = new ManagedService({ name: "a", model: "a", role: Role.WORKER }, parts);
  const after = (ms, state) => {
    vi.advanceTimersByTime(ms);
    worker.state = state;
    return service.refresh();
  };
  await after(2000, "ready");
  await after(3_600_000, "unreachable");
  await after(3000, "ready");
  expect(service.startMs).toBe(3000);
});

test("is not idle just because the worker that had its requests has been removed", async () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const peers = [0, 60_000].map((idleMs) => ({
    state: "ready",
    instance: { role: Role.WORKER, card: { name: "a" } },
    channel: { client: () => ({ getStatus: async () => ({ idleMs, stats: {} }) }) },
  }));
  const parts = { peers, scaler: { count: () => 2, failureOf() {} }, changes: new Notifier() };
  const service = new ManagedService({ name: "a", model: "a", role: Role.WORKER }, parts);
  await service.refresh();
  vi.advanceTimersByTime(60_000);
  peers[0].state = "refusing";
  expect(await service.idleMs(0)).toBe(0);
  vi.advanceTimersByTime(5000);
  expect(await service.idleMs(0)).toBe(5000);
});
