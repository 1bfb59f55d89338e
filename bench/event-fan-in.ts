import { Command } from "commander";
import { connect } from "../src/index.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { costsOf, isolate, Processes } from "./support/processes.js";
import { startSimMesh } from "./support/sim-mesh.js";

const options = new Command("bench/event-fan-in.ts")
  .description(
    "Measures what a gateway spends on the KV events of requests that reach simulated workers by other ways.",
  )
  .option("--model <id or folder>", "gives the tokenizer and template", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--workers <count>", "simulated workers", parseCount, 200)
  .option("--prompt-length <tokens>", "new tokens in each request", parseCount, 1024)
  .option("--output-length <tokens>", "each answer", parseCount, 128)
  .parse()
  .opts<{ model: string; workers: number; promptLength: number; outputLength: number }>();
const { directory: model } = await openCheckpoint(options.model, { weights: false });
isolate();

const PORT = 8000;
const REQUESTS_PER_WORKER = 4;
/** The first rounds fill the caches, so that the measured ones also evict. */
const [WARM_UP_ROUNDS, ROUNDS] = [2, 3];
const { workers, promptLength, outputLength } = options;
const cacheTokens = (promptLength + outputLength) * REQUESTS_PER_WORKER;

const rows = [];
for (const blockSize of [16, 64]) {
  const microseconds = await Processes.scope(async (processes) => {
    const { pid } = await startSimMesh(processes, {
      model,
      workers,
      blockSize,
      cacheTokens,
      speedup: 0.25,
      port: PORT,
    });
    const mesh = connect({ join: `127.0.0.1:${PORT + 1}` });
    const client = mesh.client("dyn://dynamo.backend.generate");
    const instances = await client.waitForInstances(workers);
    const keepBusy = async ({ id }: { id: string }): Promise<void> => {
      for (let request = 0; request < REQUESTS_PER_WORKER; request++) {
        const ids = Array.from({ length: promptLength }, () => Math.floor(Math.random() * 40_000));
        const input = { case: "tokens", value: { ids } } as const;
        let made = 0;
        for await (const { tokenIds } of client.direct(id, { input, maxTokens: outputLength, ignoreEos: true }))
          made += tokenIds.length;
        if (made !== outputLength) throw new Error(`${id} made ${made} tokens of ${outputLength}`);
      }
    };
    const costs = [];
    for (let round = 0; round < WARM_UP_ROUNDS + ROUNDS; round++) {
      const before = costsOf(pid).cpuMs;
      await Promise.all(instances.map(keepBusy));
      costs.push((1000 * (costsOf(pid).cpuMs - before)) / (workers * REQUESTS_PER_WORKER));
    }
    await mesh.close();
    return median(costs.slice(WARM_UP_ROUNDS));
  });
  rows.push([blockSize, microseconds.toFixed(0), (1e6 / microseconds).toFixed(0)]);
}
printTable(["Block size", "CPU µs for another gateway's request", "Requests a second that fill a core"], rows);
