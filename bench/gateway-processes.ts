import { Command } from "commander";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { parseCount, printTable } from "./support/command-line.js";
import { loadFromChild } from "./support/load-child.js";
import { isolate, Processes, untilServed } from "./support/processes.js";
import { addSimWorkers, spawnGateway } from "./support/sim-mesh.js";

const options = new Command("bench/gateway-processes.ts")
  .description("Measures the most that one gateway's port answers, by its --processes, on simulated workers.")
  .option("--model <id or folder>", "gives the tokenizer and template", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--processes <counts...>", "of the gateway, each in turn", ["1", "4"])
  .option("--workers <count>", "simulated workers, each a process", parseCount, 6)
  .option("--clients <count>", "processes that send the load, each with 64 requests open", parseCount, 4)
  .option("--requests <count>", "for each gateway process, after as many as a warm-up", parseCount, 6000)
  .parse()
  .opts<{ model: string; processes: string[]; workers: number; clients: number; requests: number }>();
const { directory: model } = await openCheckpoint(options.model, { weights: false });
isolate();

/** So quick that the gateway is what limits the mesh. */
const WORKER = { model, workers: 1, blockSize: 64, cacheTokens: 1_048_576, speedup: 100, port: 8000 };

async function measure(processes: Processes, count: number): Promise<{ rate: number; failed: number }> {
  const { clients, workers } = options;
  const { url } = await spawnGateway(processes, WORKER, [`--processes=${count}`]);
  await Promise.all(Array.from({ length: workers }, () => addSimWorkers(processes, WORKER, workers)));
  await untilServed(url);
  const warmup = Math.round((count * options.requests) / clients);
  const load = { url, model: "bench", concurrency: 64, requests: 2 * warmup, warmup };
  const shape = { "prefix-length": 512, "suffix-length": 512, "output-length": 32 };
  const reports = await Promise.all(
    Array.from({ length: clients }, (_, seed) => loadFromChild({ ...load, ...shape, seed })),
  );
  return {
    rate: reports.reduce((sum, report) => sum + report.throughput.requests, 0),
    failed: reports.reduce((sum, { requests }) => sum + requests.failed, 0),
  };
}

const rows: (string | number)[][] = [];
let firstRate: number | undefined;
for (const count of options.processes) {
  await Processes.scope(async (processes) => {
    const { rate, failed } = await measure(processes, Number(count));
    firstRate ??= rate;
    rows.push([count, rate.toFixed(0), failed, (rate / firstRate).toFixed(2)]);
    console.error(rows.at(-1)!.join(" "));
  });
}
printTable(["Processes", "Requests a second", "Failed", "Ratio"], rows);
