/** How long a prompt is taken to stay cached on a worker that sends no events. */
const LIFETIME_MS = 120_000;

/** Stands in for the events of a worker that sends none: its cache is taken to hold what was routed there lately. */
export class GuessedCache {
  /** Soonest first. */
  readonly #expiries = new Map<bigint, number>();

  constructor(private readonly capacity: number) {}

  /** Returns the blocks that are new. */
  touch(hashes: BigUint64Array, now: number): bigint[] {
    const added: bigint[] = [];
    // Tail first, so that a prefix outlasts what follows it.
    for (const hash of hashes.toReversed()) {
      if (!this.#expiries.delete(hash)) added.push(hash);
      this.#expiries.set(hash, now + LIFETIME_MS);
    }
    return added;
  }

  /** Returns the blocks that have expired or no longer fit. */
  evict(now: number): bigint[] {
    const evicted: bigint[] = [];
    for (const [hash, expiry] of this.#expiries) {
      if (expiry > now && this.#expiries.size <= this.capacity) break;
      this.#expiries.delete(hash);
      evicted.push(hash);
    }
    return evicted;
  }
}
