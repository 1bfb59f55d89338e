import { setImmediate } from "node:timers/promises";

/** Inner-loop steps between turns of the event loop: a few milliseconds' worth. */
const STEPS_PER_SLICE = 2 ** 18;

/** Works through `count` items a range at a time, lets the event loop turn in between, and stops when `signal` aborts. */
export async function inSlices(
  count: number,
  stepsPerItem: number,
  signal: AbortSignal,
  work: (start: number, end: number) => void,
): Promise<void> {
  const stride = Math.ceil(STEPS_PER_SLICE / stepsPerItem);
  for (let start = 0; start < count; start += stride) {
    signal.throwIfAborted();
    work(start, Math.min(start + stride, count));
    await setImmediate();
  }
}
