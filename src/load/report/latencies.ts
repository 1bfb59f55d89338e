import { createHistogram } from "node:perf_hooks";
import type { Distribution } from "./report.js";

const NANOSECONDS_PER_MS = 1e6;

/** Any number of durations in fixed memory. The mean and the extremes are exact, and percentiles are within 0.1%. */
export class Latencies {
  readonly #histogram = createHistogram({ figures: 3 });
  #sum = 0;
  #least = Number.POSITIVE_INFINITY;
  #greatest = 0;

  add(ms: number): void {
    // It takes only positive integers.
    this.#histogram.record(Math.max(1, Math.round(ms * NANOSECONDS_PER_MS)));
    this.#sum += ms;
    this.#least = Math.min(this.#least, ms);
    this.#greatest = Math.max(this.#greatest, ms);
  }

  distribution(): Distribution | null {
    const { count } = this.#histogram;
    if (count === 0) return null;
    const percentiles = Array.from({ length: 101 }, (_, percent) => this.#atRank(Math.ceil((percent * count) / 100)));
    const mean = this.#sum / count;
    return { count, mean, p50: percentiles[50]!, p90: percentiles[90]!, p99: percentiles[99]!, percentiles };
  }

  /** The histogram would round a rank to the nearest, which understates the tail of a small run. */
  #atRank(rank: number): number {
    if (rank <= 1) return this.#least;
    const bucketTop = this.#histogram.percentile((100 * rank) / this.#histogram.count) / NANOSECONDS_PER_MS;
    return Math.min(bucketTop, this.#greatest);
  }
}

export function distributionOf(durations: Iterable<number>): Distribution | null {
  const latencies = new Latencies();
  for (const ms of durations) latencies.add(ms);
  return latencies.distribution();
}
