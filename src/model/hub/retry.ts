import { setTimeout as sleep } from "node:timers/promises";

/** A failure that another try may not meet. The message is a clause, such as "HTTP 503". */
export class TransientError extends Error {
  override readonly name: string = "TransientError";

  constructor(
    message: string,
    /** The pause that the server asked for. */
    readonly retryAfterMs: number = 0,
  ) {
    super(message);
  }
}

/** HTTP 429. The hub counts requests over windows of 5 minutes. */
export class RateLimitError extends TransientError {}

export const MAX_FAILURES_IN_A_ROW = 4;
export const MAX_TRIES = 100;
const MAX_PAUSE_MS = 60_000;
/** Two of the hub's windows, and some slack. */
const MAX_RATE_LIMIT_WAIT_MS = 11 * 60_000;

export interface RetryHooks {
  /** A try that raises it resets the count of failures, so a long download survives a dropped connection. */
  progress?: () => number;
  /** Told of each wait for a rate limit. Without it nobody would know of the wait, so a limit is a plain failure. */
  onRateLimit?: ((waitMs: number) => void) | undefined;
}

/** Repeats `attempt` after a TransientError, with growing pauses, and throws the last error when it gives up. */
export async function retry<T>(
  attempt: () => Promise<T>,
  delayMs: number,
  { progress = () => 0, onRateLimit }: RetryHooks = {},
): Promise<T> {
  let furthest = progress();
  let failures = 0;
  let limitedMs = 0;
  for (let tries = 1; ; tries++) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof TransientError) || tries >= MAX_TRIES) throw error;
      if (error instanceof RateLimitError && onRateLimit) {
        const waitMs = Math.max(error.retryAfterMs, Math.min(limitedMs + delayMs, MAX_PAUSE_MS));
        limitedMs += waitMs;
        if (limitedMs > MAX_RATE_LIMIT_WAIT_MS) throw error;
        onRateLimit(waitMs);
        await sleep(waitMs);
        continue;
      }
      failures = progress() > furthest ? 1 : failures + 1;
      furthest = Math.max(furthest, progress());
      if (failures >= MAX_FAILURES_IN_A_ROW) throw error;
      await sleep(Math.min(Math.max(delayMs * 2 ** (failures - 1), error.retryAfterMs), MAX_PAUSE_MS));
    }
  }
}

/** The pause that a response asks for, in `Retry-After` or as the hub does: `RateLimit: "resolvers";r=0;t=55`. */
export function requestedPauseMs(headers: { get(name: string): string | null }): number {
  const spent = (headers.get("ratelimit") ?? "").split(",").filter((quota) => /;\s*r=0\b/.test(quota));
  // `t` is in whole seconds, so the window may last up to one more.
  const resets = spent.map((quota) => Number(/;\s*t=(\d+)/.exec(quota)?.[1] ?? 0) + 1);
  return Math.max(Number(headers.get("retry-after")) || 0, ...resets) * 1000;
}
