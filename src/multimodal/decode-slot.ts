import { availableParallelism } from "node:os";
import { withAbortScope } from "../common/abort.js";
import { Notifier } from "../common/notifier.js";
import { Code, StatorError } from "../common/stator-error.js";
import type { DecodeLimits, MediaKind } from "./media.js";

export const MAX_RUNNING = Math.min(availableParallelism(), 4);
export const MAX_WAITING = 64;

const slotFreed = new Notifier();
let running = 0;
let waiting = 0;

/**
 * Runs `work` once few enough other files are being decoded, with a signal that also aborts at the time limit.
 * The clock starts after the wait, so that a busy encoder does not blame a good file.
 */
export async function withDecodeSlot<T>(
  kind: MediaKind,
  limits: DecodeLimits,
  signal: AbortSignal,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  await takeSlot(signal);
  return withAbortScope(signal, async (scope) => {
    const timer = setTimeout(() => scope.abort(tooSlow(kind, limits)), limits.timeoutMs);
    try {
      return await work(scope.signal);
    } finally {
      clearTimeout(timer);
      running--;
      slotFreed.notify();
    }
  });
}

async function takeSlot(signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  if (tryTakeSlot()) return;
  if (waiting >= MAX_WAITING) {
    throw new StatorError(Code.ResourceExhausted, `${MAX_WAITING} files already wait to be decoded. Try again later.`);
  }
  waiting++;
  // Waiters are asked in order of arrival, and the first takes the slot before the next is asked.
  const taken = await slotFreed.until(tryTakeSlot, { signal });
  waiting--;
  if (!taken) throw signal.reason;
}

function tryTakeSlot(): boolean {
  if (running >= MAX_RUNNING) return false;
  running++;
  return true;
}

function tooSlow(kind: MediaKind, { timeoutMs }: DecodeLimits): StatorError {
  const message = `Decoding the ${kind} took longer than the limit of ${timeoutMs / 1000} s (--media-timeout).`;
  return new StatorError(Code.InvalidArgument, message);
}
