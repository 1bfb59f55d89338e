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
  // Whatever held this process up before the test is then long past.
  for (let look = 0; look < 20; look++, now += 100) awakeNow();
  const jump = async (ms: number) => {
    now += ms;
    awakeNow();
    await vi.advanceTimersByTimeAsync(ms);
    // Enough for a short answer to cross a network in memory.
    for (let turn = 0; turn < 40; turn++) await new Promise(setImmediate);
  };
  return {
    async advance(ms: number) {
      for (let left = ms; left > 0; left -= 100) await jump(Math.min(left, 100));
    },
    /** Advances until `promise` settles. */
    async until<T>(promise: Promise<T>, limitMs = 600_000): Promise<T> {
      let isSettled = false;
      const settle = () => (isSettled = true);
      promise.then(settle, settle);
      for (let left = limitMs; !isSettled; left -= 100) {
        if (left <= 0) throw new Error(`nothing happened within ${limitMs} ms`);
        await jump(100);
      }
      return promise;
    },
    /** As if the process were stopped: every timer that has come due fires at the end. */
    pause: jump,
  };
}
