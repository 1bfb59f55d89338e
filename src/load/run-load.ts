import { setMaxListeners } from "node:events";
import { z } from "zod";
import { withAbortScope } from "../common/abort.js";
import { parseWith } from "../common/parse-with.js";
import type { ProgressListener } from "../common/progress.js";
import { invalid } from "../common/stator-error.js";
import { measure, type Sample } from "./measure.js";
import { MAX_OPEN_SESSIONS, type Pacing, pace, sleepUntil } from "./pacing.js";
import { Recorder } from "./report/recorder.js";
import { REPORT_VERSION, type Report } from "./report/report.js";
import { openTarget } from "./targets/open-target.js";
import type { Target } from "./targets/target.js";
import { MAX_REQUESTS, type Session, type Workload } from "./workloads/workload.js";

export const DEFAULT_CONCURRENCY = 8;
const MAX_TARGETS = 256;

export const runOptions = z.object({
  /** Used in turn, request by request. */
  urls: z.array(z.string().min(1)).min(1).max(MAX_TARGETS),
  model: z.string().min(1).optional(),
  apiKey: z.string().min(1).optional(),
  /** PEM certificates to trust for https and grpcs, in place of the usual ones. */
  ca: z.string().min(1).optional(),
  /** Names the run in its report. */
  label: z.string().min(1).max(100).optional(),
  /** Makes a closed loop of this many sessions. */
  concurrency: z.int().min(1).max(MAX_OPEN_SESSIONS).optional(),
  /** Makes an open loop of this many new sessions a second. */
  rate: z.number().min(0.001).max(1_000_000).optional(),
  /** How many of the first requests are left out of the figures. */
  warmup: z.int().min(0).max(MAX_REQUESTS).default(0),
  timeoutMs: z.number().min(1).max(86_400_000).default(300_000),
  ignoreEos: z.boolean().default(true),
});
type Settings = z.output<typeof runOptions>;

export interface RunOptions extends z.input<typeof runOptions> {
  /** Ends the run early. The report covers the requests that had ended by then. */
  signal?: AbortSignal | undefined;
  /** Counts requests, the warm-up included. */
  onProgress?: ProgressListener | undefined;
  /** Sees each request that counts in the report, as it ends. */
  onSample?: ((sample: Sample) => void) | undefined;
}

/** Runs share nothing, so several can go on at once. */
export async function runLoad(workload: Workload, options: RunOptions): Promise<Report> {
  const settings = parseWith(runOptions, options, "the run's options");
  const pacing = pacingOf(workload, settings);
  const total = workload.sessions.reduce((sum, { length }) => sum + length, 0);
  if (settings.warmup >= total) {
    throw invalid("warmup", `must be less than the workload's ${total} requests`, settings.warmup);
  }
  const targets: Target[] = [];
  try {
    for (const url of settings.urls) targets.push(await openTarget(url, settings));
    const unfit = workload.needsReplyTokens && targets.find(({ url }) => !url.startsWith("grpc"));
    if (unfit) throw invalid("url", "must be grpc://HOST:PORT for conversations in token ids", unfit.url);

    const startedAt = new Date().toISOString();
    const run = new Run(targets, total, { ...options, ...settings });
    await withAbortScope(options.signal, (scope) => {
      // Every open session listens.
      setMaxListeners(0, scope.signal);
      return pace(workload.sessions, pacing, (session, dueAt) => run.play(session, dueAt, scope.signal), scope);
    });
    return {
      formatVersion: REPORT_VERSION,
      label: settings.label ?? workload.name,
      startedAt,
      interrupted: run.done < total,
      // Without the undefined settings, so that a report equals what is read back from its JSON.
      workload: { name: workload.name, settings: JSON.parse(JSON.stringify(workload.settings)) },
      load: { ...pacing, warmup: settings.warmup, timeoutMs: settings.timeoutMs, ignoreEos: settings.ignoreEos },
      targets: targets.map(({ url, model, engines }) => ({ url, model, engines: [...engines] })),
      simulated: targets.some(({ engines }) => engines.includes("sim")),
      ...run.recorder.figures(),
    };
  } finally {
    await Promise.all(targets.map((target) => target.close()));
  }
}

function pacingOf({ sessions, settings }: Workload, { rate, concurrency }: Settings): Pacing {
  if (rate !== undefined) {
    if (concurrency !== undefined) throw invalid("concurrency", "must be left out if there is a rate", concurrency);
    return { loop: "poisson", rate, seed: Number(settings.seed ?? 0) };
  }
  if (concurrency === undefined && sessions[0]?.startMs !== undefined) return { loop: "trace" };
  return { loop: "closed", concurrency: concurrency ?? DEFAULT_CONCURRENCY };
}

class Run {
  readonly recorder = new Recorder();
  /** Requests that have ended or been skipped. */
  done = 0;
  #sent = 0;

  constructor(
    private readonly targets: readonly Target[],
    private readonly total: number,
    private readonly options: RunOptions & Settings,
  ) {}

  async play(session: Session, startAt: number, signal: AbortSignal): Promise<void> {
    const { warmup, timeoutMs, ignoreEos, label, onSample, onProgress } = this.options;
    const requests = session.requests();
    let previousEnd = startAt;
    for (let next = requests.next(), left = session.length - 1; !next.done; left--) {
      const dueAt = previousEnd + (next.value.thinkMs ?? 0);
      await sleepUntil(dueAt, signal);
      if (signal.aborted) return;
      const index = this.#sent++;
      const target = this.targets[index % this.targets.length]!;
      const { sample, gaps, reply } = await measure(target, next.value, { dueAt, timeoutMs, ignoreEos, signal });
      if (signal.aborted) return;
      if (index >= warmup) {
        this.recorder.add(sample, gaps);
        onSample?.(sample);
      }
      // The later turns would need this answer.
      const skipped = reply ? 0 : left;
      this.recorder.skip(skipped);
      this.done += 1 + skipped;
      onProgress?.({ task: label ?? "Running", done: this.done, total: this.total });
      if (!reply) return;
      previousEnd = sample.endedAt;
      next = requests.next(reply);
    }
  }
}
