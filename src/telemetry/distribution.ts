/** From a token on a fast GPU to a long prompt on a slow CPU, in seconds. */
export const LATENCY_BOUNDS = [
  0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2, 3.5, 5, 10, 20, 60, 180,
];

/** A histogram of latencies. It is observed for every token, and prom-client's own hashes its labels each time. */
export class Distribution {
  /** How many values fell at or below each bound and above the one before. The last is for those above them all. */
  readonly counts = new Float64Array(LATENCY_BOUNDS.length + 1);
  sum = 0;

  observe(seconds: number, times = 1): void {
    let bucket = 0;
    while (bucket < LATENCY_BOUNDS.length && seconds > LATENCY_BOUNDS[bucket]!) bucket++;
    this.counts[bucket]! += times;
    this.sum += seconds * times;
  }
}
