import { exponential, type Random, randomFrom } from "../../../src/load/random.js";
import type { Trace } from "../../../src/load/workloads/mooncake-trace.js";

export const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;

export interface Arrival {
  atMs: number;
  promptTokens: number;
  outputTokens: number;
}

/** The load at an hour of the day, from 0.1 to 1. */
export type Shape = (hour: number) => number;

const byHour =
  (...percents: number[]): Shape =>
  (hour) => {
    const [from, to] = [percents[Math.floor(hour) % 24]!, percents[Math.ceil(hour) % 24]!];
    return (from + (to - from) * (hour % 1)) / 100;
  };

export const SHAPES = {
  office: byHour(16, 12, 10, 10, 10, 12, 18, 32, 55, 80, 95, 100, 85, 90, 100, 92, 76, 58, 45, 38, 34, 30, 25, 20),
  evening: byHour(40, 25, 15, 10, 10, 10, 14, 22, 28, 30, 32, 36, 42, 38, 36, 38, 44, 54, 68, 86, 100, 96, 80, 58),
  sine: (hour) => 0.55 - 0.45 * Math.cos((Math.PI * hour) / 12),
  steps: (hour) => (hour >= 9 && hour < 17 ? 1 : 0.1),
} satisfies Record<string, Shape>;

/** They come at random times, last 1 to 5 minutes, and multiply the load by 1.3 to `most`. */
export interface Bursts {
  perHour: number;
  most: number;
  riseMs: number;
}

export interface Day {
  shape: Shape;
  bursts: Bursts;
  /** Requests a second at the top of the shape, between bursts. */
  peakRate: number;
  /** The medians of log-normal lengths. */
  promptTokens: number;
  outputTokens: number;
}

/** Poisson arrivals over a day. */
export function arrivalsOf(day: Day, seed: number): Arrival[] {
  const random = randomFrom("arrivals", seed);
  const burstAt = burstsOf(day.bursts, randomFrom("bursts", seed));
  const length = (median: number): number => Math.ceil(median * Math.min(8, Math.exp(0.8 * normal(random))));
  const arrivals: Arrival[] = [];
  const leastGapMs = 1000 / (day.peakRate * day.bursts.most);
  for (let atMs = 0; atMs < DAY_MS; atMs += exponential(leastGapMs, random)) {
    if (random() * day.bursts.most < day.shape(atMs / HOUR_MS) * burstAt(atMs))
      arrivals.push({ atMs, promptTokens: length(day.promptTokens), outputTokens: length(day.outputTokens) });
  }
  return arrivals;
}

/** A day of `copies` staggered loops of a trace, each thinned to the shape. No prompt is taken to be cached. */
export function arrivalsOfTrace({ records }: Trace, shape: Shape, copies: number, seed: number): Arrival[] {
  const random = randomFrom("trace", seed);
  const loopMs = records.at(-1)!.timestampMs + 1000;
  const arrivals: Arrival[] = [];
  for (let copy = 0; copy < copies; copy++) {
    for (let startMs = -random() * loopMs; startMs < DAY_MS; startMs += loopMs) {
      for (const { timestampMs, inputLength, outputLength } of records) {
        const atMs = startMs + timestampMs;
        if (atMs >= 0 && atMs < DAY_MS && random() < shape(atMs / HOUR_MS))
          arrivals.push({ atMs, promptTokens: inputLength, outputTokens: Math.max(outputLength, 1) });
      }
    }
  }
  return arrivals.sort((a, b) => a.atMs - b.atMs);
}

/** Gives the factor at a time, and must be asked in order. */
function burstsOf({ perHour, most, riseMs }: Bursts, random: Random): (atMs: number) => number {
  let burst = { startMs: 0, endMs: 0, factor: 1 };
  return (atMs) => {
    if (perHour === 0) return 1;
    while (atMs >= burst.endMs) {
      const startMs = burst.endMs + exponential(HOUR_MS / perHour, random);
      burst = { startMs, endMs: startMs + 60_000 * (1 + 4 * random()), factor: 1.3 + (most - 1.3) * random() };
    }
    const risen = Math.min(atMs - burst.startMs, burst.endMs - atMs) / riseMs;
    return 1 + (burst.factor - 1) * Math.min(1, Math.max(0, risen));
  };
}

function normal(random: Random): number {
  return Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
}
