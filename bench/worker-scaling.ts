import { Command } from "commander";
import { runLoad, sharedPrefixWorkload } from "../src/load/index.js";
import { parseCount, printTable } from "./support/command-line.js";
import { withMesh } from "./support/with-mesh.js";

const options = new Command("bench/worker-scaling.ts")
  .description(
    "Measures the real engine's throughput with one worker and with many, each with the same threads and clients.",
  )
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--workers <count>", "the larger mesh", parseCount, 8)
  .option("--threads <count>", "of each worker", parseCount, 1)
  .option("--clients <count>", "for each worker", parseCount, 8)
  .parse()
  .opts<{ model: string; workers: number; threads: number; clients: number }>();

function measure(workers: number): Promise<number> {
  const flags = [
    "--model",
    options.model,
    `--workers=${workers}`,
    `--threads=${options.threads}`,
    "--kv-cache-tokens=8192",
  ];
  const concurrency = workers * options.clients;
  const workload = sharedPrefixWorkload({
    requests: 4 * concurrency,
    prefixLength: 0,
    suffixLength: 128,
    outputLength: 64,
  });
  return withMesh(flags, async (url) => {
    const { requests, errors, throughput } = await runLoad(workload, { urls: [url], concurrency });
    if (requests.failed + requests.short > 0) throw new Error(JSON.stringify([requests, errors]));
    return throughput.outputTokens;
  });
}

const [one, many] = [await measure(1), await measure(options.workers)];
printTable(
  ["Output tokens/s, 1 worker", `${options.workers} workers`, "Ratio"],
  [[one.toFixed(0), many.toFixed(0), (many / one).toFixed(2)]],
);
