import { availableParallelism } from "node:os";
import { Command } from "commander";
import { type Report, runLoad, sharedPrefixWorkload } from "../src/load/index.js";
import { parseCount, printTable } from "./support/command-line.js";
import { withMesh } from "./support/with-mesh.js";

const options = new Command("bench/disaggregation.ts")
  .description("Runs steady short chats beside arriving long prompts, aggregated and disaggregated, on the same cores.")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--processes <count>", "workers in all; half of them prefill when disaggregated", parseCount, 2)
  .option("--chats <count>", "short chats at a time", parseCount, 4)
  .option("--prompts <count>", "long prompts in all", parseCount, 8)
  .option("--rate <per second>", "of long prompts, as a Poisson process", Number, 0.15)
  .parse()
  .opts<{ model: string; processes: number; chats: number; prompts: number; rate: number }>();

const prefillWorkers = Math.floor(options.processes / 2);
const SETUPS = {
  aggregated: [`--workers=${options.processes}`],
  "aggregated, prefill chunks of 32": [`--workers=${options.processes}`, "--prefill-chunk=32"],
  disaggregated: [
    `--workers=${options.processes - prefillWorkers}`,
    `--prefill-workers=${prefillWorkers}`,
    "--conditional-disagg",
  ],
};

/** The chats go on for as long as the long prompts do. */
async function measure(url: string): Promise<{ chats: Report; long: Report }> {
  const shape = { groups: 1, prefixLength: 16, prompt: "tokens" } as const;
  const stop = new AbortController();
  const chats = runLoad(
    sharedPrefixWorkload({ ...shape, requests: 100_000, suffixLength: 32, outputLength: 64, seed: 1 }),
    {
      urls: [url],
      concurrency: options.chats,
      signal: stop.signal,
    },
  );
  const prompts = sharedPrefixWorkload({
    ...shape,
    requests: options.prompts,
    suffixLength: 1984,
    outputLength: 16,
    seed: 2,
  });
  const long = await runLoad(prompts, { urls: [url], rate: options.rate });
  stop.abort();
  return { chats: await chats, long };
}

const rows = [];
let baseline: number | undefined;
for (const [name, flags] of Object.entries(SETUPS)) {
  console.error(name);
  const { chats, long } = await withMesh(["--model", options.model, ...flags], measure);
  const { p50, p99 } = chats.interTokenLatency!;
  baseline ??= p99;
  const milliseconds = [chats.timeToFirstToken!.mean, long.timeToFirstToken!.mean].map((value) => value.toFixed(0));
  rows.push([
    name,
    p50.toFixed(0),
    p99.toFixed(0),
    (baseline / p99).toFixed(1),
    chats.throughput.outputTokens.toFixed(0),
    ...milliseconds,
  ]);
}
console.log(`${options.processes} worker processes on ${availableParallelism()} cores\n`);
printTable(
  ["Mesh", "Chat ITL p50, ms", "p99", "Times better", "Chat tokens/s", "Chat TTFT, ms", "Long TTFT, ms"],
  rows,
);
