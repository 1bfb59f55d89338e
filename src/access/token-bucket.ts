const MINUTE_MS = 60_000;

/** Holds a minute's worth of something, and refills evenly. It keeps what was spent, so its limit may change. */
export class TokenBucket {
  /** Times MINUTE_MS, which keeps whole milliseconds exact. */
  #spent = 0;
  #perMinute = 0;
  #updatedAt = 0;

  /** Returns 0 if it took `count`, which is at most `perMinute`, and otherwise the milliseconds until it could. */
  take(count: number, perMinute: number, now: number = performance.now()): number {
    this.#refill(perMinute, now);
    const excess = this.#spent + (count - perMinute) * MINUTE_MS;
    if (excess > 0) return Math.ceil(excess / perMinute);
    this.#spent += count * MINUTE_MS;
    return 0;
  }

  /** Takes `count` even if that leaves a debt. A negative one gives back. */
  borrow(count: number, perMinute: number, now: number = performance.now()): void {
    this.#refill(perMinute, now);
    this.#spent = Math.max(0, this.#spent + count * MINUTE_MS);
  }

  #refill(perMinute: number, now: number): void {
    // A new limit begins without debt.
    if (perMinute !== this.#perMinute) this.#spent = Math.min(this.#spent, perMinute * MINUTE_MS);
    this.#spent = Math.max(0, this.#spent - (now - this.#updatedAt) * perMinute);
    this.#perMinute = perMinute;
    this.#updatedAt = now;
  }
}
