import { LRUCache } from "lru-cache";

/** Paces the warnings of a retry loop, so that a lasting fault neither floods the log nor drops out of it. */
export class Reminder {
  readonly #recent = new LRUCache<string, true>({ max: 16, ttl: 60_000, ttlResolution: 0 });

  /** True for a new fault, and then once a minute. */
  isDue(fault: string): boolean {
    if (this.#recent.has(fault)) return false;
    this.#recent.set(fault, true);
    return true;
  }
}
