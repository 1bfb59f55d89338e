import { pause } from "../../src/common/abort.js";

/** Polls until `condition` holds. If it never does, the error says `what` was awaited. */
export async function until(
  what: string,
  condition: () => boolean | Promise<boolean>,
  gapMs = 20,
  timeoutMs = 40_000,
): Promise<void> {
  const deadline = performance.now() + timeoutMs;
  while (!(await condition())) {
    if (performance.now() > deadline) throw new Error(`waited ${timeoutMs / 1000} s for ${what}`);
    await pause(gapMs);
  }
}
