import { setTimeout as sleep } from "node:timers/promises";

/** A failure that another try may not meet. The message is a clause, such as "HTTP 503". */
export class TransientError extends Error {
  override readonly name = "TransientError";

  constructor(
    message: string,
    /** The pause that the server asked for. */
    readonly retryAfterMs: number = 0,
  ) {
    super(message);
  }
}

export const MAX_FAILURES_IN_A_ROW = 4;
export const MAX_TRIES = 100;
const MAX_PAUSE_MS = 60_000;

/**
 * Repeats `attempt` after a TransientError, with growing pauses, and throws the last error when it gives up. A try that
 * raises `progress` resets the count of failures, so a long download survives a connection that drops now and then.
 */
export async function retry<T>(attempt: () => Promise<T>, delayMs: number, progress = (): number => 0): Promise<T> {
  let furthest = progress();
  let failures = 0;
  for (let tries = 1; ; tries++) {
    try {
      return await attempt();
    } catch (error) {
      failures = progress() > furthest ? 1 : failures + 1;
      furthest = Math.max(furthest, progress());
      if (!(error instanceof TransientError) || failures >= MAX_FAILURES_IN_A_ROW || tries >= MAX_TRIES) throw error;
      await sleep(Math.min(Math.max(delayMs * 2 ** (failures - 1), error.retryAfterMs), MAX_PAUSE_MS));
    }
  }
}
