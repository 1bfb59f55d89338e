import { expect, test, vi } from "vitest";
import { setAwakeTimeout } from "../../src/common/awake-timer.js";
import { useAwakeClock } from "../support/awake-clock.js";

test("a timeout counts the time in which the process was awake, and little of a pause", async () => {
  const clock = useAwakeClock();
  const callback = vi.fn();
  setAwakeTimeout(callback, 1000);
  await clock.advance(500);
  await clock.pause(60_000);
  await clock.advance(200);
  expect(callback).not.toHaveBeenCalled();
  await clock.advance(300);
  expect(callback).toHaveBeenCalledOnce();
});

test("a refresh starts the wait again, and a cleared timer never calls", async () => {
  const clock = useAwakeClock();
  const [refreshed, cleared] = [vi.fn(), vi.fn()];
  const timers = [refreshed, cleared].map((callback) => setAwakeTimeout(callback, 1000));
  await clock.advance(900);
  for (const timer of timers) timer.refresh();
  await clock.advance(900);
  timers[1].clear();
  expect(refreshed).not.toHaveBeenCalled();
  await clock.advance(5000);
  expect([refreshed.mock.calls.length, cleared.mock.calls.length]).toEqual([1, 0]);
});
