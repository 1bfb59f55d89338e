import { expect, test, vi } from "vitest";
import { Heartbeat } from "../../src/supervisor/heartbeat.js";
import { useAwakeClock } from "../support/awake-clock.js";

function watch({ serving = true, loadPerCore = 0.5 } = {}) {
  const clock = useAwakeClock();
  const onFrozen = vi.fn();
  const heartbeat = new Heartbeat(onFrozen, () => loadPerCore);
  if (serving) heartbeat.serving();
  return { clock, onFrozen, heartbeat };
}

test.each([
  ["serves", {}, 20],
  ["serves on a busy host", { loadPerCore: 4 }, 80],
  ["serves on a swamped host", { loadPerCore: 1000 }, 600],
  ["loads", { serving: false }, 600],
])("a child that %s is frozen only after its allowance of silence", async (_, options, seconds) => {
  const { clock, onFrozen, heartbeat } = watch(options);
  await clock.advance(15_000);
  heartbeat.heard();
  await clock.advance((seconds - 1) * 1000);
  expect(onFrozen).not.toHaveBeenCalled();
  await clock.advance(3000);
  expect(onFrozen).toHaveBeenCalledOnce();
});

test("the supervisor's own pause is not the child's silence", async () => {
  const { clock, onFrozen, heartbeat } = watch();
  await clock.pause(3_600_000);
  await clock.advance(2000);
  expect(onFrozen).not.toHaveBeenCalled();
  heartbeat.stop();
  await clock.advance(30_000);
  expect(onFrozen).not.toHaveBeenCalled();
});
