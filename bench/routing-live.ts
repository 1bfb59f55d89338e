import { Command } from "commander";
import { type Report, runLoad, sharedPrefixWorkload } from "../src/load/index.js";
import { parseCount, printTable } from "./support/command-line.js";
import { withMesh } from "./support/with-mesh.js";

const options = new Command("bench/routing-live.ts")
  .description("Runs prefix groups that fit two workers' caches together, but not one, under kv and round-robin.")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--groups <count>", "distinct prefixes", parseCount, 8)
  .option("--prefix-length <tokens>", "each prefix", parseCount, 1024)
  .option("--cache-tokens <tokens>", "each worker's cache", parseCount, 6144)
  .option("--requests <count>", "measured, after one for each group", parseCount, 64)
  .option("--concurrency <count>", "clients", parseCount, 2)
  .parse()
  .opts<{
    model: string;
    groups: number;
    prefixLength: number;
    cacheTokens: number;
    requests: number;
    concurrency: number;
  }>();
const { groups, prefixLength, concurrency } = options;

function measure(router: string): Promise<Report> {
  console.error(router);
  const flags = [
    "--model",
    options.model,
    "--workers=2",
    `--router=${router}`,
    `--kv-cache-tokens=${options.cacheTokens}`,
  ];
  return withMesh(flags, (url) => {
    const workload = sharedPrefixWorkload({
      requests: groups + options.requests,
      groups,
      prefixLength,
      suffixLength: 32,
      outputLength: 16,
      prompt: "tokens",
    });
    return runLoad(workload, { urls: [url], concurrency, warmup: groups, label: router });
  });
}

const reports = [await measure("round-robin"), await measure("kv")];
const baseline = reports[0]!;
printTable(
  ["Routing", "Hit rate", "Mean TTFT, ms", "Times better", "p90 TTFT, ms", "Output tokens/s", "Times more"],
  reports.map(({ label, cacheHitRate, timeToFirstToken, throughput }) => [
    label,
    `${(100 * cacheHitRate!).toFixed(0)}%`,
    timeToFirstToken!.mean.toFixed(0),
    (baseline.timeToFirstToken!.mean / timeToFirstToken!.mean).toFixed(1),
    timeToFirstToken!.p90.toFixed(0),
    throughput.outputTokens.toFixed(1),
    (throughput.outputTokens / baseline.throughput.outputTokens).toFixed(1),
  ]),
);
