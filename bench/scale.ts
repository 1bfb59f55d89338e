import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { multiTurnWorkload, runLoad, sharedPrefixWorkload } from "../src/load/index.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { costsOf, isolate, Processes, type Server, until } from "./support/processes.js";
import { startSimMesh } from "./support/sim-mesh.js";

const options = new Command("bench/scale.ts")
  .description("Weighs one gateway with many simulated workers: under many open streams, or through a long soak.")
  .option("--model <id or folder>", "gives the tokenizer and template", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--workers <count>", "simulated workers", parseCount, 200)
  .option("--streams <count>", "open at once, after a tenth as many", parseCount, 5000)
  .option("--soak <minutes>", "run chats for this long instead", parseCount)
  .parse()
  .opts<{ model: string; workers: number; streams: number; soak?: number }>();
const { directory: model } = await openCheckpoint(options.model, { weights: false });
isolate();

const SAMPLE_MS = 5000;
const SOAK_PARTS = 10;
const mesh = { model, workers: options.workers, blockSize: 16, cacheTokens: 8192, port: 8000 };

async function readMetric(url: string, name: string): Promise<number> {
  const text = await (await fetch(`${url}/metrics`)).text();
  return [...text.matchAll(new RegExp(`^${name}\\b.* (\\S+)$`, "gm"))].reduce(
    (sum, [, value]) => sum + Number(value),
    0,
  );
}

/** The gateway's memory, and its share of a core, over the next few seconds. */
async function sample(pid: number): Promise<[megabytes: number, cores: number]> {
  const before = costsOf(pid).cpuMs;
  await sleep(SAMPLE_MS);
  return [costsOf(pid).residentMb, (costsOf(pid).cpuMs - before) / SAMPLE_MS];
}

async function holdStreams({ url, pid }: Server, streams: number): Promise<[number, number]> {
  const workload = sharedPrefixWorkload({
    requests: streams,
    prefixLength: 0,
    suffixLength: 64,
    outputLength: 50,
    prompt: "chat",
  });
  const begunBefore = await readMetric(url, "stator_time_to_first_token_seconds_count");
  const running = runLoad(workload, { urls: [url], model: "bench", concurrency: streams });
  await until(
    "every first token",
    async () => (await readMetric(url, "stator_time_to_first_token_seconds_count")) - begunBefore === streams,
  );
  const costs = await sample(pid);
  const open = await readMetric(url, "stator_active_requests");
  const { requests, errors } = await running;
  if (open < streams || requests.succeeded < streams) throw new Error(JSON.stringify({ open, requests, errors }));
  return costs;
}

async function weighStreams(processes: Processes): Promise<void> {
  // A token every 0.8 s, so that every stream is still open when the last one begins.
  const gateway = await startSimMesh(processes, { ...mesh, speedup: 0.01 });
  const idle = await sample(gateway.pid);
  const rows: [number, number, number][] = [[0, ...idle]];
  for (const streams of [options.streams / 10, options.streams])
    rows.push([streams, ...(await holdStreams(gateway, streams))]);
  printTable(
    ["Open streams", "Resident MB", "Above idle", "Share of a core"],
    rows.map(([streams, megabytes, cores]) => [
      streams,
      megabytes.toFixed(0),
      (megabytes - idle[0]).toFixed(0),
      cores.toFixed(2),
    ]),
  );
}

async function soak(processes: Processes, minutes: number): Promise<void> {
  const probePort = mesh.port + 2;
  const probe = new URL(`support/live-memory.mjs?port=${probePort}`, import.meta.url);
  const nodeFlags = ["--expose-gc", `--import=${probe}`];
  const { url, pid } = await startSimMesh(processes, { ...mesh, speedup: 0.25, nodeFlags });
  const chats = { conversations: 64, groups: 64, prefixLength: 2048, suffixLength: 256, outputLength: 8 };
  const startedAt = performance.now();
  const totals = { succeeded: 0, failed: 0 };
  const rows = [];
  let seed = 0;
  for (let part = 1; part <= SOAK_PARTS; part++) {
    const minute = (part * minutes) / SOAK_PARTS;
    const resident = [costsOf(pid).residentMb];
    const sampling = setInterval(() => resident.push(costsOf(pid).residentMb), SAMPLE_MS);
    while (performance.now() < startedAt + minute * 60_000) {
      const workload = multiTurnWorkload({ ...chats, seed: ++seed });
      const { requests } = await runLoad(workload, { urls: [url], model: "bench", concurrency: 8 });
      totals.succeeded += requests.succeeded;
      totals.failed += requests.failed;
    }
    clearInterval(sampling);
    const live = Number(await (await fetch(`http://127.0.0.1:${probePort}`)).text());
    const blocks = await readMetric(url, "stator_router_indexed_blocks");
    rows.push([minute, totals.succeeded, totals.failed, blocks, median(resident).toFixed(0), live.toFixed(0)]);
    console.error(rows.at(-1)!.join(" "));
  }
  printTable(["To minute", "Answered", "Failed", "Indexed blocks", "Resident MB", "Live MB"], rows);
}

await Processes.scope((processes) => (options.soak ? soak(processes, options.soak) : weighStreams(processes)));
