const MINUTE_MS = 60_000;

/** Holds a minute's worth of requests, and refills evenly. It keeps what was spent, so its limit may change. */
export class TokenBucket {
  /** In requests times MINUTE_MS, which keeps whole milliseconds exact. */
  #spent = 0;
  #updatedAt = 0;

  /** Returns 0 if it took `count`, which is at most `perMinute`, and otherwise the milliseconds until it could. */
  take(count: number, perMinute: number, now: number = performance.now()): number {
    const capacity = perMinute * MINUTE_MS;
    this.#spent = Math.max(0, Math.min(this.#spent, capacity) - (now - this.#updatedAt) * perMinute);
    this.#updatedAt = now;
    const excess = this.#spent + count * MINUTE_MS - capacity;
    if (excess > 0) return Math.ceil(excess / perMinute);
    this.#spent += count * MINUTE_MS;
    return 0;
  }
}
