const BUCKETS_PER_DOUBLING = 16;
/** From 1 ms to over 17 minutes. */
const BUCKETS = 20 * BUCKETS_PER_DOUBLING;

/** Counts times finely enough to tell how many were over any target, which a `Distribution`'s few bounds cannot. */
export class TailCounts {
  readonly #counts = new Float64Array(BUCKETS);
  total = 0;

  observe(ms: number): void {
    this.#counts[Math.min(Math.floor(positionOf(ms)), BUCKETS - 1)]!++;
    this.total++;
  }

  over(ms: number): number {
    const position = positionOf(ms);
    return this.#counts.reduce(
      (sum, count, bucket) => sum + count * Math.min(1, Math.max(0, bucket + 1 - position)),
      0,
    );
  }
}

function positionOf(ms: number): number {
  return ms > 1 ? Math.log2(ms) * BUCKETS_PER_DOUBLING : 0;
}
