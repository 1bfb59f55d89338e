import { setAwakeTimeout } from "./awake-timer.js";

/** Shared, since the default reason costs a stack trace each time. */
const SCOPE_ENDED = new DOMException("This operation was aborted", "AbortError");

/** Calls `listener` when `signal` aborts, or now if it has. Returns the way to stop listening. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  else signal?.addEventListener("abort", listener, { once: true });
  return () => signal?.removeEventListener("abort", listener);
}

/** Sleeps, but wakes early, without an error, when `signal` aborts. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const wake = (): void => {
      clearTimeout(timer);
      stopListening();
      resolve();
    };
    const timer = setTimeout(wake, ms);
    const stopListening = onAbort(signal, wake);
  });
}

/** Waits for `work`, but for at most `ms`. Tells whether it settled in time. */
export async function settlesWithin(work: Promise<unknown>, ms: number): Promise<boolean> {
  const finished = new AbortController();
  const finish = (): void => finished.abort();
  work.then(finish, finish);
  await pause(ms, finished.signal);
  return finished.signal.aborted;
}

/** Runs `work` with a controller that follows `parent`, and aborts it afterwards to end whatever `work` left open. */
export async function withAbortScope<T>(
  parent: AbortSignal | undefined,
  work: (scope: AbortController) => Promise<T>,
): Promise<T> {
  const scope = new AbortController();
  const stopListening = onAbort(parent, () => scope.abort(parent?.reason));
  try {
    return await work(scope);
  } finally {
    stopListening();
    scope.abort(SCOPE_ENDED);
  }
}

/** Stops waiting for `work` when `signal` aborts. The work itself goes on. */
export function orAbort<Result>(work: Promise<Result>, signal: AbortSignal): Promise<Result> {
  return new Promise((resolve, reject) => {
    const stopListening = onAbort(signal, () => reject(signal.reason));
    work.then(resolve, reject).finally(stopListening);
  });
}

/** Runs `work` with a signal that aborts with `parent`, or after `ms` in which this process was awake to hear an answer. */
export function withAwakeTimeout<T>(
  ms: number,
  parent: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  return withAbortScope(parent, (scope) => {
    const timer = setAwakeTimeout(() => scope.abort(new Error(`no answer within ${ms} ms`)), ms);
    return orAbort(work(scope.signal), scope.signal).finally(() => timer.clear());
  });
}
