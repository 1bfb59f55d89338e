import { Command } from "commander";
import { DEFAULT_SIM_TIMING } from "../src/engine/sim/sim-runner.js";
import { mooncakeTokenizer, readMooncakeTrace } from "../src/load/index.js";
import { DEFAULT_PREFILL_WEIGHT } from "../src/router/scorers/cache-miss.js";
import { runDynamoScript, writeTimingProfile } from "./peers/dynamo.js";
import { parseCount, printTable } from "./support/command-line.js";
import { type ReplayMesh, type ReplayRequest, replay, type WorkerTotals } from "./support/replay.js";

const options = new Command("bench/routing-trace.ts")
  .description("Replays a Mooncake trace through the real router and scheduler, on simulated workers and time.")
  .requiredOption("--trace <file>", "the trace, as JSON lines")
  .option("--workers <count>", "simulated workers", parseCount, 8)
  .option("--cache-tokens <tokens>", "each worker's cache", parseCount, 1_048_576)
  .option("--block-size <tokens>", "the workers' block size", parseCount, 64)
  .option("--prefill-weight <factor>", "as for a gateway", Number, DEFAULT_PREFILL_WEIGHT)
  .option("--dynamo-python <path>", "an interpreter that has ai-dynamo, to replay through its router too")
  .parse()
  .opts<{
    dynamoPython?: string;
    trace: string;
    workers: number;
    cacheTokens: number;
    blockSize: number;
    prefillWeight: number;
  }>();

const trace = await readMooncakeTrace(options.trace);
const tokensOf = mooncakeTokenizer(trace);
const mesh: ReplayMesh = { ...options, router: "kv", gateways: 1, strength: 1 };
const setups: Record<string, ReplayMesh> = {
  "one pooled cache": { ...mesh, workers: 1, strength: mesh.workers, cacheTokens: mesh.cacheTokens * mesh.workers },
  kv: mesh,
  "kv, no queue": { ...mesh, withoutQueue: true },
  "kv, two gateways": { ...mesh, gateways: 2 },
  "kv, four gateways": { ...mesh, gateways: 4 },
  "kv, two gateways, one of them idle": { ...mesh, gateways: 2, idleGateways: 1 },
  "round-robin": { ...mesh, router: "round-robin" },
};

/** Its default, its best for hits, and its best for first tokens. Round-robin shows how well the simulations agree. */
const DYNAMO_ROUTERS: Record<string, object | null> = {
  kv: {},
  "kv, scale 64, credit 8": { prefill_load_scale: 64, overlap_score_credit: 8 },
  "kv, scale 64, credit 2, wspt queue": {
    prefill_load_scale: 64,
    overlap_score_credit: 2,
    router_queue_threshold: 0,
    router_queue_policy: "wspt",
  },
  "round-robin": null,
};

function* requests(): Generator<ReplayRequest> {
  for (const record of trace.records) {
    yield { atMs: record.timestampMs, tokens: tokensOf(record), maxTokens: Math.max(record.outputLength, 1) };
  }
}

const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);

let pooledHitRate: number | undefined;
const rows = Object.entries(setups).map(([name, setup]) => {
  console.error(name);
  const { workers, firstTokenMs } = replay(requests(), setup);
  const skew = (load: (totals: WorkerTotals) => number): string =>
    ((Math.max(...workers.map(load)) * workers.length) / sum(workers.map(load))).toFixed(2);
  const hitRate =
    sum(workers.map(({ cachedTokens }) => cachedTokens)) / sum(workers.map(({ promptTokens }) => promptTokens));
  pooledHitRate ??= hitRate;
  return [
    name,
    `${(100 * hitRate).toFixed(1)}%`,
    (hitRate / pooledHitRate).toFixed(3),
    skew(({ requests }) => requests),
    skew(({ promptTokens, outputTokens }) => promptTokens + outputTokens),
    skew(({ promptTokens, cachedTokens, outputTokens }) => promptTokens - cachedTokens + outputTokens),
    (sum(firstTokenMs) / firstTokenMs.length).toFixed(0),
    firstTokenMs.sort((a, b) => a - b)[Math.floor(0.99 * firstTokenMs.length)]!.toFixed(0),
  ];
});
if (options.dynamoPython) rows.push(...replayOnDynamo(options.dynamoPython));
console.log(`${trace.records.length} requests, ${mesh.workers} simulated workers of ${mesh.cacheTokens} tokens\n`);
printTable(
  [
    "Routing",
    "Hit rate",
    "Of pooled",
    "Max/mean requests",
    "Max/mean tokens",
    "Max/mean computed",
    "Mean TTFT, ms",
    "p99",
  ],
  rows,
);

function replayOnDynamo(python: string): string[][] {
  const engine = {
    block_size: mesh.blockSize,
    num_gpu_blocks: mesh.cacheTokens / mesh.blockSize,
    max_num_seqs: 64,
    max_num_batched_tokens: 2048,
  };
  const job = {
    trace: options.trace,
    workers: mesh.workers,
    engine,
    profile: writeTimingProfile(python, DEFAULT_SIM_TIMING),
  };
  const outputTokens = sum(trace.records.map(({ outputLength }) => Math.max(outputLength, 1)));
  return Object.entries(DYNAMO_ROUTERS).map(([setting, router]) => {
    const name = `Dynamo ${setting}`;
    console.error(name);
    const summary = runDynamoScript<Record<string, number>>(python, "dynamo_replay.py", { ...job, router });
    if (summary.total_output_tokens !== outputTokens)
      throw new Error(`Dynamo made ${summary.total_output_tokens} tokens of ${outputTokens}`);
    const hitRate = summary.first_admission_prefix_cache_reused_ratio!;
    return [
      name,
      `${(100 * hitRate).toFixed(1)}%`,
      (hitRate / pooledHitRate!).toFixed(3),
      "",
      "",
      "",
      summary.mean_ttft_ms!.toFixed(0),
      summary.p99_ttft_ms!.toFixed(0),
    ];
  });
}
