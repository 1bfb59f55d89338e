import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Command, Option } from "commander";
import { DEFAULT_SIM_TIMING, type SimTiming } from "../src/engine/sim/sim-runner.js";
import { runLoad, sharedPrefixWorkload, type Workload } from "../src/load/index.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { startDynamo } from "./peers/dynamo.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { costsOf, isolate, Processes, type Server } from "./support/processes.js";
import { proseChats } from "./support/prose-chats.js";
import { withQwenSplitting } from "./support/qwen-splitting.js";
import { startSimMesh } from "./support/sim-mesh.js";

const options = new Command("bench/gateway-cpu.ts")
  .description(
    "Measures a gateway's CPU for each token and each request, beside Dynamo's frontend, on simulated workers.",
  )
  .requiredOption("--text <file>", "at least 11 MB of ordinary text, to make chats of")
  .option("--shorten <factor>", "for a text with more tokens to a character: 10 for Chinese", parseCount, 1)
  .option("--dynamo-python <path>", "an interpreter that has ai-dynamo")
  .option("--baseline <folder>", "a built checkout of another commit, whose gateway is measured too")
  .option("--qwen-splitting", "change the tokenizer to one that Dynamo's fast back ends can load, and try them too")
  .option("--model <id or folder>", "gives the tokenizer and template", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .addOption(new Option("--only <load>", "one of the two").choices(["tokens", "requests"]))
  .parse()
  .opts<{
    text: string;
    shorten: number;
    baseline?: string;
    dynamoPython?: string;
    qwenSplitting?: true;
    model: string;
    only?: string;
  }>();
const { directory } = await openCheckpoint(options.model, { weights: false });
isolate();
const model = options.qwenSplitting ? withQwenSplitting(directory) : directory;
const tokenizers = options.qwenSplitting ? ["default", "fastokens", "basetenkenizer"] : ["default"];
const prose = readFileSync(options.text, "utf8");

const MESH = { model, workers: 4, blockSize: 64, cacheTokens: 1_048_576 };
const timingAt = (speedup: number): SimTiming => ({
  stepMs: DEFAULT_SIM_TIMING.stepMs / speedup,
  prefillTokenMs: DEFAULT_SIM_TIMING.prefillTokenMs / speedup,
  decodeSequenceMs: DEFAULT_SIM_TIMING.decodeSequenceMs / speedup,
  contextTokenMs: DEFAULT_SIM_TIMING.contextTokenMs / speedup,
});

interface Load {
  unit: "tokens" | "requests";
  concurrency: number;
  /** Of the workers, against the simulated engine's own timing. */
  speedup: number;
  /** Until the compiler has settled, which takes a few thousand calls of each function. */
  warmUpRounds: number;
  /** Behind each median. */
  rounds: number;
  workload(round: number): Workload;
}

const LOADS: Load[] = [
  {
    unit: "tokens",
    concurrency: 256,
    // About 30 tokens a second on each stream, which leaves two cores room for the clients and the workers.
    speedup: 1 / 3,
    warmUpRounds: 2,
    rounds: 7,
    workload: (seed) =>
      sharedPrefixWorkload({
        seed,
        requests: 256,
        prefixLength: 0,
        suffixLength: 16,
        outputLength: 300,
        prompt: "chat",
      }),
  },
  {
    unit: "requests",
    concurrency: 16,
    speedup: 2,
    warmUpRounds: 5,
    rounds: 5,
    // Prompts run from about 3,400 to 4,600 tokens.
    workload: (round) =>
      proseChats(prose, round, {
        conversations: 64,
        turns: 8,
        openingLength: Math.round(12_000 / options.shorten),
        questionLength: Math.round(550 / options.shorten),
        outputLength: 4,
      }),
  },
];

async function measure({ url, pid }: Server, load: Load, round: number): Promise<number[]> {
  const before = costsOf(pid).cpuMs;
  const report = await runLoad(load.workload(round), { urls: [url], model: "bench", concurrency: load.concurrency });
  const { requests, tokens, timePerOutputToken } = report;
  if (requests.failed + requests.short > 0) throw new Error(`${url}: ${JSON.stringify([requests, report.errors])}`);
  const units = load.unit === "tokens" ? tokens.output : requests.succeeded;
  const microseconds = (1000 * (costsOf(pid).cpuMs - before)) / units;
  const chunks = report.interTokenLatency!.count + requests.succeeded;
  return [microseconds, tokens.prompt, tokens.output, chunks, timePerOutputToken!.mean];
}

/** Chats carry each side's own answers, whose text tokenizes to slightly different lengths. */
function checkSameWork(rows: number[][]): void {
  const [, ourPrompt, ourOutput] = rows[0]!;
  for (const [, prompt, output] of rows) {
    if (output !== ourOutput || Math.abs(prompt! / ourPrompt! - 1) > 0.001)
      throw new Error(`Stator counted ${ourPrompt} and ${ourOutput} tokens, and its peer ${prompt} and ${output}`);
  }
}

for (const load of LOADS.filter(({ unit }) => (options.only ?? unit) === unit)) {
  await Processes.scope(async (processes) => {
    const servers = new Map([
      ["Stator", await startSimMesh(processes, { ...MESH, speedup: load.speedup, port: 8000 })],
    ]);
    if (options.baseline) {
      const entry = join(options.baseline, "dist/cli/main.js");
      servers.set("Baseline", await startSimMesh(processes, { ...MESH, speedup: load.speedup, port: 8002, entry }));
    }
    const { dynamoPython: python } = options;
    for (const tokenizer of python ? tokenizers : []) {
      const peer = { ...MESH, python: python!, tokenizer, timing: timingAt(load.speedup) };
      servers.set(`Dynamo, ${tokenizer}`, await startDynamo(processes, { ...peer, port: 8000 + 2 * servers.size }));
    }
    const rounds = new Map([...servers.keys()].map((name) => [name, [] as number[][]]));
    for (let round = 0; round < load.warmUpRounds + load.rounds; round++)
      for (const [name, server] of servers) rounds.get(name)!.push(await measure(server, load, round));
    const medians = [...rounds.values()].map((all) =>
      all[0]!.map((_, at) => median(all.slice(load.warmUpRounds).map((row) => row[at]!))),
    );
    checkSameWork(medians);
    printTable(
      [
        "Gateway",
        `CPU µs a ${load.unit.slice(0, -1)}`,
        "Prompt tokens",
        "Output tokens",
        "Chunks",
        "ms a token",
        "Times Stator's CPU",
        "CPU µs in the first round",
      ],
      [...servers.keys()].map((name, index) => [
        name,
        ...medians[index]!.map((value) => Number(value.toFixed(1))),
        (medians[index]![0]! / medians[0]![0]!).toFixed(2),
        rounds.get(name)![0]![0]!.toFixed(1),
      ]),
    );
  });
}
