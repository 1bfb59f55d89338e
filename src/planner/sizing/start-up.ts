import type { Observation } from "./observation.js";

const FIRST_GUESS_MS = 60_000;
/** A longer wait is for a machine, or for a fault to be mended. */
const LONGEST_MS = 20 * 60_000;

/** Learns how long a replica takes from being asked for to being ready. */
export class StartUpTimer {
  #learnedMs: number | undefined;
  /** When each replica that is not ready yet was first missed, oldest first. */
  readonly #since: number[] = [];
  #ready = 0;

  get ms(): number {
    return this.#learnedMs ?? FIRST_GUESS_MS;
  }

  observe({ atMs, count, ready }: Observation): void {
    for (const since of this.#since.splice(0, Math.max(0, ready - this.#ready))) {
      const tookMs = Math.min(atMs - since, LONGEST_MS);
      this.#learnedMs = 0.75 * (this.#learnedMs ?? tookMs) + 0.25 * tookMs;
    }
    this.#ready = ready;
    this.#since.splice(Math.max(0, count - ready));
    while (this.#since.length < count - ready) this.#since.push(atMs);
  }
}
