import { sumBy } from "../common/sum-by.js";
import { LATENCY_BOUNDS } from "../telemetry/distribution.js";
import type { Percentiles, Sample } from "./dashboard-state.js";
import { minus, type Reading } from "./tally.js";

export const SAMPLE_INTERVAL_MS = 2000;
const MAX_SAMPLES = 300_000 / SAMPLE_INTERVAL_MS;
/** A sample spans several intervals, since one alone has too few requests for a percentile. */
const INTERVALS_PER_SAMPLE = 10_000 / SAMPLE_INTERVAL_MS;
const INTERVALS_PER_MINUTE = 60_000 / SAMPLE_INTERVAL_MS;

interface TimedReading extends Reading {
  at: number;
  /** Rates use a clock that cannot be set back. */
  uptimeMs: number;
}

/** The last five minutes of a gateway's work, from a tally that only grows. */
export class History {
  /** Oldest first. */
  readonly samples: Sample[] = [];
  readonly #readings: TimedReading[];

  constructor(private readonly read: () => Reading) {
    this.#readings = [this.#now()];
  }

  get lastMinute(): Sample {
    return between(this.#readings[0]!, this.#now());
  }

  /** Call it every `SAMPLE_INTERVAL_MS`. */
  sample(): void {
    const now = this.#now();
    const then = this.#readings.at(-INTERVALS_PER_SAMPLE) ?? this.#readings[0]!;
    if (this.samples.push(between(then, now)) > MAX_SAMPLES) this.samples.shift();
    if (this.#readings.push(now) > INTERVALS_PER_MINUTE) this.#readings.shift();
  }

  #now(): TimedReading {
    return { ...this.read(), at: Date.now(), uptimeMs: performance.now() };
  }
}

function between(then: TimedReading, now: TimedReading): Sample {
  const seconds = Math.max(now.uptimeMs - then.uptimeMs, 1) / 1000;
  const work = minus(now.tally, then.tally);
  return {
    at: now.at,
    firstToken: percentiles(work.firstToken),
    interToken: percentiles(work.interToken),
    queueWait: percentiles(work.queueWait),
    queued: now.queued,
    failuresPerSecond: rounded(work.failures / seconds),
    tokensPerSecond: rounded(work.outputTokens / seconds),
    requestsPerSecond: rounded(work.requests / seconds),
    inputsPerSecond: rounded(work.inputs / seconds),
    // A prompt that only its worker counts is learnt at its end, after its cached tokens.
    hitRate: work.promptTokens > 0 ? rounded(Math.min(work.cachedTokens / work.promptTokens, 1)) : null,
  };
}

function percentiles(counts: readonly number[]): Percentiles | null {
  const total = sumBy(counts, (count) => count);
  return total === 0 ? null : { p50: valueAtMs(counts, 0.5 * total), p95: valueAtMs(counts, 0.95 * total) };
}

/** Interpolates within a bucket, as Prometheus does, so that the page agrees with Grafana. */
function valueAtMs(counts: readonly number[], rank: number): number {
  let left = rank;
  for (const [bucket, upper] of LATENCY_BOUNDS.entries()) {
    const [count, lower] = [counts[bucket]!, LATENCY_BOUNDS[bucket - 1] ?? 0];
    if (left <= count) return rounded(1000 * (lower + ((upper - lower) * left) / count));
    left -= count;
  }
  return 1000 * LATENCY_BOUNDS.at(-1)!;
}

function rounded(value: number): number {
  return Math.round(value * 1000) / 1000;
}
