import { availableParallelism } from "node:os";
import { withAbortScope } from "../common/abort.js";
import { Semaphore } from "../common/mutex.js";
import { Code, StatorError } from "../common/stator-error.js";
import { type DecodeLimits, type MediaKind, refusal } from "./media.js";

export const MAX_RUNNING = Math.min(availableParallelism(), 4);
export const MAX_WAITING = 64;

const slots = new Semaphore(MAX_RUNNING);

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
  signal.throwIfAborted();
  if (slots.waiting >= MAX_WAITING) {
    throw new StatorError(Code.ResourceExhausted, `${MAX_WAITING} files already wait to be decoded. Try again later.`);
  }
  return slots.run(signal, () =>
    withAbortScope(signal, (scope) => {
      const timer = setTimeout(() => scope.abort(tooSlow(kind, limits)), limits.timeoutMs);
      return work(scope.signal).finally(() => clearTimeout(timer));
    }),
  );
}

function tooSlow(kind: MediaKind, { timeoutMs }: DecodeLimits): StatorError {
  return refusal(`Decoding the ${kind} took longer than the limit of ${timeoutMs / 1000} s (--media-timeout).`);
}
