import type { Report, Sample, Success } from "../../../src/load/index.js";
import { Recorder } from "../../../src/load/report/recorder.js";

export function success(fields: Partial<Success> = {}): Success {
  const times = { dueAt: 0, sentAt: 0, firstTokenAt: 100, lastTokenAt: 500, endedAt: 500 };
  const counts = { promptTokens: 100, outputTokens: 5, cachedTokens: 50 };
  return { ok: true, ...times, ...counts, estimated: false, short: false, worker: "w1", ...fields };
}

export function reportOf(samples: Sample[], fields: Partial<Report> = {}): Report {
  const recorder = new Recorder();
  for (const sample of samples) recorder.add(sample, [100, 100, 100, 100]);
  return {
    formatVersion: 1,
    label: "run",
    startedAt: "2025-01-01T00:00:00.000Z",
    interrupted: false,
    workload: { name: "shared-prefix", settings: { seed: 0 } },
    load: { loop: "closed", concurrency: 1, warmup: 0, timeoutMs: 1000, ignoreEos: true },
    targets: [{ url: "http://127.0.0.1:8000/v1", model: "model", engines: [] }],
    simulated: false,
    ...recorder.figures(),
    ...fields,
  };
}
