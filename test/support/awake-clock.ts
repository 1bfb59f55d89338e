import { onTestFinished, vi } from "vitest";
import { awakeNow } from "../../src/common/awake-timer.js";

/** Fakes timers and `performance.now` for one test, so that `awakeNow` can tell time that passes from a pause. */
export function useAwakeClock() {
  // Its ticker must be a real one, which outlives the test.
  awakeNow();
  let now = Math.ceil(performance.now());
  const spy = vi.spyOn(performance, "now").mockImplementation(() => now);
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval"] });
  onTestFinished(() => {
    vi.useRealTimers();
    spy.mockRestore();
  });
  const jump = async (ms: number) => {
    now += ms;
    awakeNow();
    await vi.advanceTimersByTimeAsync(ms);
    await new Promise(setImmediate);
  };
  return {
    async advance(ms: number) {
      for (let left = ms; left > 0; left -= 100) await jump(Math.min(left, 100));
    },
    /** As if the process were stopped: every timer that has come due fires at the end. */
    pause: jump,
  };
}
