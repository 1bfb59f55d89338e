/** Delays that double up to a cap, with jitter so that peers who failed together do not retry together. */
export class Backoff {
  #failures = 0;

  constructor(
    private readonly firstMs: number,
    private readonly longestMs: number,
  ) {}

  /** Failures since the last `reset`. */
  get failures(): number {
    return this.#failures;
  }

  nextDelayMs(): number {
    return Math.min(this.firstMs * 2 ** this.#failures++, this.longestMs) * (0.75 + Math.random() / 4);
  }

  reset(): void {
    this.#failures = 0;
  }
}
