import type { Observation } from "./observation.js";

export const LEAST_HOLD_MS = 30_000;
const MOST_HOLD_MS = 15 * 60_000;
const HOLD_IN_STARTS = 3;
/** A rise this soon after a fall doubles the hold, up to `most` times. That wears off over `memoryMs`. */
const CAUTION = { withinMs: 180_000, most: 16, memoryMs: 3_600_000 };

/** Keeps a count from flapping: it falls only to the most that was wanted for some time, and never soon after a change. */
export class Hold {
  /** That time. A replica that is slow to come back is kept longer. */
  ms = LEAST_HOLD_MS;
  roseAtMs = -Infinity;
  #fellAtMs = -Infinity;
  #sinceMs = 0;
  #count: number | undefined;
  #caution = 1;
  /** What was wanted within the hold, less the values that a later and higher one hides. So the first is the most. */
  readonly #peaks: { atMs: number; wanted: number }[] = [];

  /** It follows the count, whoever changes it. */
  observe({ atMs, count }: Observation, elapsedMs: number, startUpMs: number): void {
    const last = this.#count ?? count;
    if (this.#count === undefined) this.restart(atMs);
    this.#count = count;
    this.#caution = Math.max(1, this.#caution * Math.exp(-elapsedMs / CAUTION.memoryMs));
    if (count < last) this.#fellAtMs = atMs;
    if (count > last) {
      const isRegret = this.#fellAtMs > this.roseAtMs && atMs - this.#fellAtMs < CAUTION.withinMs;
      if (isRegret) this.#caution = Math.min(2 * this.#caution, CAUTION.most);
      this.roseAtMs = atMs;
      this.restart(atMs);
    }
    this.ms = Math.min(MOST_HOLD_MS, Math.max(HOLD_IN_STARTS * startUpMs, LEAST_HOLD_MS) * this.#caution);
  }

  restart(atMs: number): void {
    this.#sinceMs = atMs;
  }

  allowsFall(atMs: number): boolean {
    return atMs - this.#sinceMs >= this.ms && atMs - this.#fellAtMs >= LEAST_HOLD_MS;
  }

  /** Takes what is wanted now, and gives the most within the hold. */
  peakWith(atMs: number, wanted: number): number {
    const peaks = this.#peaks;
    while (peaks.length > 0 && peaks.at(-1)!.wanted <= wanted) peaks.pop();
    peaks.push({ atMs, wanted });
    while (peaks[0]!.atMs < atMs - this.ms) peaks.shift();
    return peaks[0]!.wanted;
  }
}
