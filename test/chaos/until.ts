import { pause } from "../../src/common/abort.js";

const TIMEOUT_MS = 40_000;

/** Polls until `condition` holds. If it never does, the error says `what` was awaited. */
export async function until(what: string, condition: () => boolean | Promise<boolean>, gapMs = 20): Promise<void> {
  const deadline = performance.now() + TIMEOUT_MS;
  while (!(await condition())) {
    if (performance.now() > deadline) throw new Error(`waited ${TIMEOUT_MS / 1000} s for ${what}`);
    await pause(gapMs);
  }
}
