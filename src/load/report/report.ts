import { z } from "zod";

/** Goes up when a field goes away or changes its meaning. */
export const REPORT_VERSION = 1;
export const TIMELINE_POINTS = 40;

const count = z.int().min(0);
const amount = z.number().min(0);

/** In milliseconds, and null if there was nothing to measure. */
const distribution = z
  .object({
    count,
    mean: amount,
    p50: amount,
    p90: amount,
    p99: amount,
    /** Every whole percentile, from the least value to the greatest. */
    percentiles: z.array(amount).length(101),
  })
  .nullable();

/** Null if the server does not report cached tokens. */
const cacheHitRate = amount.nullable();

const figures = z.object({
  /** From when the first request after the warm-up was due to when the last one ended. */
  durationSeconds: amount,
  requests: z.object({
    succeeded: count,
    failed: count,
    /** Turns that were never sent, because one before them failed. */
    skipped: count,
    /** Successes whose token counts are the client's own. */
    estimated: count,
    /** Successes with fewer tokens than were asked for. */
    short: count,
  }),
  tokens: z.object({ prompt: count, cached: count.nullable(), output: count }),
  cacheHitRate,
  /** Each second. */
  throughput: z.object({ requests: amount, promptTokens: amount, outputTokens: amount }),
  timeToFirstToken: distribution,
  interTokenLatency: distribution,
  timePerOutputToken: distribution,
  endToEndLatency: distribution,
  /** From when a request was due to when it was sent: the client's own share of the latencies. */
  sendDelay: distribution,
  errors: z.array(z.object({ kind: z.string(), count, example: z.string() })),
  workers: z.array(
    z.object({ id: z.string(), requests: count, promptTokens: count, outputTokens: count, cacheHitRate }),
  ),
  /** Equal slices of the run, each at its middle. */
  timeline: z.array(z.object({ seconds: amount, outputTokensPerSecond: amount, cacheHitRate })).max(TIMELINE_POINTS),
});

const everyLoop = { warmup: count, timeoutMs: amount, ignoreEos: z.boolean() };

export const reportSchema = z.object({
  formatVersion: z.literal(REPORT_VERSION),
  label: z.string(),
  startedAt: z.string(),
  interrupted: z.boolean(),
  workload: z.object({ name: z.string(), settings: z.record(z.string(), z.union([z.string(), z.number()])) }),
  load: z.discriminatedUnion("loop", [
    z.object({ loop: z.literal("closed"), concurrency: count, ...everyLoop }),
    z.object({ loop: z.literal("poisson"), rate: amount, seed: count, ...everyLoop }),
    z.object({ loop: z.literal("trace"), ...everyLoop }),
  ]),
  targets: z.array(z.object({ url: z.string(), model: z.string(), engines: z.array(z.string()) })),
  /** Whether any worker was known to run the simulated engine. */
  simulated: z.boolean(),
  ...figures.shape,
});

export type Distribution = NonNullable<z.output<typeof distribution>>;
export type Figures = z.output<typeof figures>;
export type Report = z.output<typeof reportSchema>;
