import type { Monitor } from "../gateway/monitor.js";
import { type Distribution, LATENCY_BOUNDS } from "../telemetry/distribution.js";
import type { RequestStats } from "../telemetry/request-stats.js";
import type { Percentiles, Sample } from "./dashboard-state.js";

export const SAMPLE_INTERVAL_MS = 2000;
const MAX_SAMPLES = 300_000 / SAMPLE_INTERVAL_MS;
/** A sample spans several intervals, since one alone has too few requests for a percentile. */
const INTERVALS_PER_SAMPLE = 10_000 / SAMPLE_INTERVAL_MS;
const INTERVALS_PER_MINUTE = 60_000 / SAMPLE_INTERVAL_MS;

/** The counters of all models at one moment. */
interface Totals {
  at: number;
  /** Rates use a clock that cannot be set back. */
  uptimeMs: number;
  firstToken: number[];
  interToken: number[];
  queueWait: number[];
  queued: number;
  failures: number;
  requests: number;
  promptTokens: number;
  cachedTokens: number;
  outputTokens: number;
  inputs: number;
}

/** The last five minutes of a gateway's work, from counters that only grow. */
export class History {
  /** Oldest first. */
  readonly samples: Sample[] = [];
  readonly #totals: Totals[];

  constructor(private readonly monitor: Pick<Monitor, "byModel" | "refusals">) {
    this.#totals = [this.#read()];
  }

  get lastMinute(): Sample {
    return between(this.#totals[0]!, this.#read());
  }

  /** Call it every `SAMPLE_INTERVAL_MS`. */
  sample(): void {
    const now = this.#read();
    const then = this.#totals.at(-INTERVALS_PER_SAMPLE) ?? this.#totals[0]!;
    if (this.samples.push(between(then, now)) > MAX_SAMPLES) this.samples.shift();
    if (this.#totals.push(now) > INTERVALS_PER_MINUTE) this.#totals.shift();
  }

  #read(): Totals {
    const { byModel, refusals } = this.monitor;
    const all = [...byModel.values()];
    const total = (count: (stats: RequestStats) => number): number => sum(all.map(count));
    const merged = (pick: (stats: RequestStats) => Distribution): number[] =>
      Array.from({ length: LATENCY_BOUNDS.length + 1 }, (_, bucket) => total((stats) => pick(stats).counts[bucket]!));
    return {
      at: Date.now(),
      uptimeMs: performance.now(),
      firstToken: merged((stats) => stats.firstToken),
      interToken: merged((stats) => stats.interToken),
      queueWait: merged((stats) => stats.queueWait),
      queued: total((stats) => stats.queued),
      failures: refusals + total(({ outcomes }) => sum(Object.values(outcomes)) - outcomes.ok - outcomes.cancelled),
      requests: refusals + total((stats) => sum(Object.values(stats.outcomes))),
      // A model that embeds has no cache, and would only thin out the hit rate.
      promptTokens: total((stats) => (stats.embeddedInputs > 0 ? 0 : stats.promptTokens)),
      cachedTokens: total((stats) => stats.cachedTokens),
      outputTokens: total((stats) => stats.outputTokens),
      inputs: total((stats) => stats.embeddedInputs),
    };
  }
}

function between(then: Totals, now: Totals): Sample {
  const seconds = Math.max(now.uptimeMs - then.uptimeMs, 1) / 1000;
  const promptTokens = now.promptTokens - then.promptTokens;
  return {
    at: now.at,
    firstToken: percentiles(then.firstToken, now.firstToken),
    interToken: percentiles(then.interToken, now.interToken),
    queueWait: percentiles(then.queueWait, now.queueWait),
    queued: now.queued,
    failuresPerSecond: rounded((now.failures - then.failures) / seconds),
    tokensPerSecond: rounded((now.outputTokens - then.outputTokens) / seconds),
    requestsPerSecond: rounded((now.requests - then.requests) / seconds),
    inputsPerSecond: rounded((now.inputs - then.inputs) / seconds),
    // A prompt that only its worker counts is learnt at its end, after its cached tokens.
    hitRate: promptTokens > 0 ? rounded(Math.min((now.cachedTokens - then.cachedTokens) / promptTokens, 1)) : null,
  };
}

function percentiles(then: readonly number[], now: readonly number[]): Percentiles | null {
  const counts = now.map((count, bucket) => count - then[bucket]!);
  return sum(counts) === 0 ? null : { p50: quantileMs(counts, 0.5), p95: quantileMs(counts, 0.95) };
}

/** Interpolates within a bucket, as Prometheus does, so that the page agrees with Grafana. */
function quantileMs(counts: readonly number[], share: number): number {
  let rank = share * sum(counts);
  for (const [bucket, upper] of LATENCY_BOUNDS.entries()) {
    const [count, lower] = [counts[bucket]!, LATENCY_BOUNDS[bucket - 1] ?? 0];
    if (rank <= count) return rounded(1000 * (lower + ((upper - lower) * rank) / count));
    rank -= count;
  }
  return 1000 * LATENCY_BOUNDS.at(-1)!;
}

function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

function rounded(value: number): number {
  return Math.round(value * 1000) / 1000;
}
