import { sumBy } from "../../common/sum-by.js";
import type { Sample, Success } from "../measure.js";
import { distributionOf, Latencies } from "./latencies.js";
import { type Figures, TIMELINE_POINTS } from "./report.js";

/** With fewer, the timeline would show only noise. */
const REQUESTS_PER_POINT = 8;

/** Turns the samples of a run into its figures. */
export class Recorder {
  readonly #successes: Success[] = [];
  readonly #errors = new Map<string, Figures["errors"][number]>();
  readonly #gaps = new Latencies();
  #skipped = 0;
  #start = Number.POSITIVE_INFINITY;
  #end = Number.NEGATIVE_INFINITY;

  add(sample: Sample, gaps: readonly number[]): void {
    this.#start = Math.min(this.#start, sample.dueAt);
    this.#end = Math.max(this.#end, sample.endedAt);
    if (sample.ok) {
      this.#successes.push(sample);
      for (const gap of gaps) this.#gaps.add(gap);
      return;
    }
    const error = this.#errors.get(sample.kind) ?? { kind: sample.kind, count: 0, example: sample.message };
    error.count++;
    this.#errors.set(sample.kind, error);
  }

  skip(requests: number): void {
    this.#skipped += requests;
  }

  figures(): Figures {
    const all = this.#successes;
    const errors = [...this.#errors.values()].sort((a, b) => b.count - a.count);
    const durationSeconds = Math.max(this.#end - this.#start, 0) / 1000;
    const perSecond = (amount: number): number => (durationSeconds > 0 ? amount / durationSeconds : 0);
    const { promptTokens, outputTokens, cachedTokens } = totalsOf(all);
    // Some servers leave the count out when it is 0, so if any request has it, a missing one means 0.
    const cacheReported = all.some((sample) => sample.cachedTokens !== undefined);
    const hitRate = (samples: readonly Success[]): number | null => {
      const totals = totalsOf(samples);
      return cacheReported && totals.promptTokens > 0 ? totals.cachedTokens / totals.promptTokens : null;
    };
    return {
      durationSeconds,
      requests: {
        succeeded: all.length,
        failed: sumBy(errors, ({ count }) => count),
        skipped: this.#skipped,
        estimated: all.filter(({ estimated }) => estimated).length,
        short: all.filter(({ short }) => short).length,
      },
      tokens: { prompt: promptTokens, cached: cacheReported ? cachedTokens : null, output: outputTokens },
      cacheHitRate: hitRate(all),
      throughput: {
        requests: perSecond(all.length),
        promptTokens: perSecond(promptTokens),
        outputTokens: perSecond(outputTokens),
      },
      timeToFirstToken: distributionOf(all.map(({ dueAt, firstTokenAt }) => firstTokenAt - dueAt)),
      interTokenLatency: this.#gaps.distribution(),
      timePerOutputToken: distributionOf(all.filter(({ outputTokens }) => outputTokens > 1).map(timePerToken)),
      endToEndLatency: distributionOf(all.map(({ dueAt, endedAt }) => endedAt - dueAt)),
      sendDelay: distributionOf(all.map(({ dueAt, sentAt }) => sentAt - dueAt)),
      errors,
      workers: byWorker(all).map(([id, samples]) => {
        const { promptTokens, outputTokens } = totalsOf(samples);
        return { id, requests: samples.length, promptTokens, outputTokens, cacheHitRate: hitRate(samples) };
      }),
      timeline: this.#slices().map(({ begun, ...point }) => ({ ...point, cacheHitRate: hitRate(begun) })),
    };
  }

  /** An answer's tokens are spread evenly from its first to its last. It has begun in the slice of its first. */
  #slices(): { seconds: number; outputTokensPerSecond: number; begun: Success[] }[] {
    const length = Math.min(Math.ceil(this.#successes.length / REQUESTS_PER_POINT), TIMELINE_POINTS);
    const widthMs = (this.#end - this.#start) / length;
    const slices = Array.from({ length }, (_, index) => ({
      seconds: ((index + 0.5) * widthMs) / 1000,
      outputTokensPerSecond: 0,
      begun: [] as Success[],
    }));
    for (const sample of this.#successes) {
      const from = (sample.firstTokenAt - this.#start) / widthMs;
      const to = (sample.lastTokenAt - this.#start) / widthMs;
      const [first, last] = [Math.min(Math.floor(from), length - 1), Math.min(Math.floor(to), length - 1)];
      slices[first]!.begun.push(sample);
      for (let index = first; index <= last; index++) {
        const share = first === last ? 1 : (Math.min(to, index + 1) - Math.max(from, index)) / (to - from);
        slices[index]!.outputTokensPerSecond += (share * sample.outputTokens * 1000) / widthMs;
      }
    }
    return slices;
  }
}

function timePerToken({ firstTokenAt, lastTokenAt, outputTokens }: Success): number {
  return (lastTokenAt - firstTokenAt) / (outputTokens - 1);
}

function totalsOf(samples: readonly Success[]): Record<"promptTokens" | "outputTokens" | "cachedTokens", number> {
  return {
    promptTokens: sumBy(samples, ({ promptTokens }) => promptTokens),
    outputTokens: sumBy(samples, ({ outputTokens }) => outputTokens),
    cachedTokens: sumBy(samples, ({ cachedTokens }) => cachedTokens ?? 0),
  };
}

function byWorker(samples: readonly Success[]): [string, Success[]][] {
  const groups = new Map<string, Success[]>();
  for (const sample of samples) {
    if (sample.worker === undefined) continue;
    if (!groups.has(sample.worker)) groups.set(sample.worker, []);
    groups.get(sample.worker)!.push(sample);
  }
  return [...groups].sort(([a], [b]) => a.localeCompare(b));
}
