import { sumBy } from "../common/sum-by.js";
import type { Monitor } from "../gateway/monitor.js";
import { type Distribution, LATENCY_BOUNDS } from "../telemetry/distribution.js";
import type { RequestStats } from "../telemetry/request-stats.js";

/** A gateway's work for all models, in counts that can be added and subtracted. A list is a histogram's buckets. */
export interface Tally {
  firstToken: number[];
  interToken: number[];
  queueWait: number[];
  failures: number;
  requests: number;
  promptTokens: number;
  cachedTokens: number;
  outputTokens: number;
  inputs: number;
}

/** Work that has been done, and the requests that are queued now. */
export interface Reading {
  tally: Tally;
  queued: number;
}

/** Of all that this process has done since it started. */
export function readingOf({ byModel, refusals }: Pick<Monitor, "byModel" | "refusals">): Reading {
  const all = [...byModel.values()];
  const total = (count: (stats: RequestStats) => number): number => sumBy(all, count);
  const merged = (pick: (stats: RequestStats) => Distribution): number[] =>
    Array.from({ length: LATENCY_BOUNDS.length + 1 }, (_, bucket) => total((stats) => pick(stats).counts[bucket]!));
  const requests = refusals + total(({ outcomes }) => sumBy(Object.values(outcomes), (count) => count));
  const tally = {
    firstToken: merged((stats) => stats.firstToken),
    interToken: merged((stats) => stats.interToken),
    queueWait: merged((stats) => stats.queueWait),
    failures: requests - total(({ outcomes }) => outcomes.ok + outcomes.cancelled),
    requests,
    // A model that embeds has no cache, and would only thin out the hit rate.
    promptTokens: total((stats) => (stats.embeddedInputs > 0 ? 0 : stats.promptTokens)),
    cachedTokens: total((stats) => stats.cachedTokens),
    outputTokens: total((stats) => stats.outputTokens),
    inputs: total((stats) => stats.embeddedInputs),
  };
  return { tally, queued: total((stats) => stats.queued) };
}

export const IDLE: Reading = readingOf({ byModel: new Map(), refusals: 0 });

export const plus = (a: Tally, b: Tally): Tally => combine(a, b, 1);
export const minus = (a: Tally, b: Tally): Tally => combine(a, b, -1);

function combine(a: Tally, b: Tally, sign: 1 | -1): Tally {
  const buckets = (first: number[], second: number[]): number[] => first.map((count, at) => count + sign * second[at]!);
  return {
    firstToken: buckets(a.firstToken, b.firstToken),
    interToken: buckets(a.interToken, b.interToken),
    queueWait: buckets(a.queueWait, b.queueWait),
    failures: a.failures + sign * b.failures,
    requests: a.requests + sign * b.requests,
    promptTokens: a.promptTokens + sign * b.promptTokens,
    cachedTokens: a.cachedTokens + sign * b.cachedTokens,
    outputTokens: a.outputTokens + sign * b.outputTokens,
    inputs: a.inputs + sign * b.inputs,
  };
}
