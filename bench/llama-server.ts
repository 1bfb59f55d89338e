import { availableParallelism } from "node:os";
import { Command, Option } from "commander";
import { kvBytesPerToken } from "../src/engine/onnx/kv-shape.js";
import { multiTurnWorkload, type Report, runLoad, sharedPrefixWorkload, type Workload } from "../src/load/index.js";
import { prepareOnnxModel } from "../src/worker/engines/onnx.js";
import { type LlamaServer, startLlamaServers } from "./peers/llama-server.js";
import { geometricMean, median, parseCount, printTable } from "./support/command-line.js";
import { isolate, Processes } from "./support/processes.js";
import { withMesh } from "./support/with-mesh.js";

const LOADS = [128, 1024].flatMap((context) => [1, 4, 16].map((batch) => `${batch}x${context}`));

const options = new Command("bench/llama-server.ts")
  .description("Sends the same loads over HTTP to Stator and to llama-server, in turns, on the same cores.")
  .requiredOption("--llama-bin <folder>", "a llama.cpp that was built for this CPU")
  .requiredOption("--q4-gguf <file>", "the model as Q4_0")
  .requiredOption("--q8-gguf <file>", "the model as Q8_0")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .addOption(new Option("--only <table>", "one of the two").choices(["worker", "chats"]))
  .option("--loads <load...>", "of the first table, each as BATCHxCONTEXT", LOADS)
  .option("--threads <count>", "for the peer, and for Stator in the second table", parseCount, availableParallelism())
  .option("--output-length <tokens>", "each answer of the first table", parseCount, 64)
  .option("--rounds <count>", "the fewest behind a median", parseCount, 3)
  .option("--kv-memory <MiB>", "for each side of the second", parseCount, 1024)
  .parse()
  .opts<{
    llamaBin: string;
    q4Gguf: string;
    q8Gguf: string;
    model: string;
    only?: string;
    loads: string[];
    threads: number;
    outputLength: number;
    rounds: number;
    kvMemory: number;
  }>();
const { threads, outputLength } = options;
const GGUFS = { q4: options.q4Gguf, q8: options.q8Gguf };
await prepareOnnxModel({ model: options.model, precision: "q4" });
const { converted } = await prepareOnnxModel({ model: options.model, precision: "q8" });
isolate();

const stator = ["--model", options.model, "--served-model-name=bench"];
const llama = { binFolder: options.llamaBin, threads };
let lastSeed = 0;

/** Which is quicker depends on the CPU and the load, so each cell takes the peer's best. */
const SETTINGS = ["on", "off"].map((choice) => ["--flash-attn", choice]);

/** A load of more tokens takes many minutes, so it runs only the setting that was best in the load before it. */
const MOST_TOKENS_TO_TRY_BOTH = 4096;

interface Contest {
  /** Stator's, and then those of the peer's best setting. */
  reports: Report[][];
  setting: string;
}

/** Warms each server, and then runs a new workload on each for each round. */
function inTurns(
  url: string,
  peer: LlamaServer,
  settings: string[][],
  workloadOf: (seed: number) => Workload,
  rounds: number,
): Promise<Contest> {
  const concurrency = peer.slots;
  const run = async (workload: Workload, url: string): Promise<Report> => {
    const report = await runLoad(workload, { urls: [url], model: "bench", concurrency, timeoutMs: 3_600_000 });
    const { requests, errors } = report;
    if (requests.failed + requests.short > 0) throw new Error(`${url}: ${JSON.stringify([requests, errors])}`);
    return report;
  };
  return Processes.scope(async (processes) => {
    const urls = [url, ...(await startLlamaServers(processes, peer, settings))];
    const warmUp = { seed: ++lastSeed, requests: concurrency, prefixLength: 0, suffixLength: 8, outputLength: 4 };
    for (const each of urls) await run(sharedPrefixWorkload(warmUp), each);
    const reports = urls.map((): Report[] => []);
    for (let round = 0; round < rounds; round++) {
      const workload = workloadOf(++lastSeed);
      for (const [side, each] of urls.entries()) reports[side]!.push(await run(workload, each));
    }
    const peerSpeeds = speeds(reports.slice(1));
    const best = peerSpeeds.indexOf(Math.max(...peerSpeeds));
    return { reports: [reports[0]!, reports[best + 1]!], setting: settings[best]!.join(" ") };
  });
}

/** Chats carry each side's own answers, whose text tokenizes to slightly different lengths. */
function checkTokenCounts(reports: Report[][], promptTolerance: number): void {
  const prompts = medians(reports, ({ tokens }) => tokens.prompt);
  const outputs = medians(reports, ({ tokens }) => tokens.output);
  if (ratioOf(outputs) !== 1 || Math.abs(ratioOf(prompts) - 1) > promptTolerance)
    throw new Error(`the two counted ${both(prompts)} prompt tokens and ${both(outputs)} output tokens`);
}

const medians = (reports: Report[][], read: (report: Report) => number): number[] =>
  reports.map((side) => median(side.map(read)));
const both = (values: number[]): string => values.map((value) => value.toFixed(value < 100 ? 1 : 0)).join(" / ");
const ratioOf = ([ours, theirs]: number[]): number => ours! / theirs!;
const speeds = (reports: Report[][]): number[] => medians(reports, ({ throughput }) => throughput.outputTokens);

/** Stator runs with no flag but the precision. */
async function compareLoads(url: string, precision: keyof typeof GGUFS): Promise<(string | number)[][]> {
  const rows = [];
  const ratios = [];
  let lastBest: string | undefined;
  for (const [batch, context] of options.loads.map((load) => load.split("x").map(Number) as [number, number])) {
    const workloadOf = (seed: number): Workload =>
      sharedPrefixWorkload({ seed, requests: batch, prefixLength: 0, suffixLength: context, outputLength });
    // A cache of just the right size is the peer's best.
    const peer = {
      ...llama,
      gguf: GGUFS[precision],
      slots: batch,
      slotTokens: context + 2 * outputLength,
      promptCacheMb: 0,
    };
    const rounds = options.rounds * (batch * context < 256 ? 3 : 1);
    const settings = lastBest && batch * context > MOST_TOKENS_TO_TRY_BOTH ? [lastBest.split(" ")] : SETTINGS;
    const { reports, setting } = await inTurns(url, peer, settings, workloadOf, rounds);
    lastBest = setting;
    checkTokenCounts(reports, 0);
    ratios.push(ratioOf(speeds(reports)));
    const firstToken = medians(reports, ({ timeToFirstToken }) => timeToFirstToken!.mean);
    const decoding = medians(reports, ({ interTokenLatency }) => 1000 / interTokenLatency!.mean);
    const figures = [both(firstToken), both(decoding), ratioOf(decoding).toFixed(2), both(speeds(reports))];
    rows.push([precision, batch, context, rounds, setting, ...figures, ratios.at(-1)!.toFixed(2)]);
    console.error(rows.at(-1)!.join(" "));
  }
  return [...rows, [precision, "Geometric mean", ...Array(7).fill(""), geometricMean(ratios).toFixed(2)]];
}

if (options.only !== "chats") {
  const rows = [];
  for (const precision of ["q4", "q8"] as const) {
    rows.push(...(await withMesh([...stator, `--precision=${precision}`], (url) => compareLoads(url, precision))));
  }
  const figures = ["First token, ms", "A user's decoding, tokens/s", "Ratio", "Output tokens/s", "Ratio"];
  printTable(["Bits", "Batch", "Context", "Rounds", "Peer's best", ...figures], rows);
}

if (options.only !== "worker") {
  const [slots, slotTokens] = [8, 1280];
  // The peer's keys and values take 16 bits, and Stator's 32.
  const slotsMb = (slots * slotTokens * kvBytesPerToken(converted.architecture)) / 2 / 2 ** 20;
  const peer = { ...llama, gguf: GGUFS.q8, slots, slotTokens, promptCacheMb: Math.floor(options.kvMemory - slotsMb) };
  const shape = { conversations: 16, groups: 4, turns: 4, prefixLength: 512, suffixLength: 48, outputLength: 48 };
  const memory = `--kv-cache-memory=${Math.floor((options.kvMemory * 2 ** 20) / threads)}`;
  const settings = SETTINGS.flatMap((setting) => ["--kv-unified", "--no-kv-unified"].map((kv) => [...setting, kv]));
  const { reports, setting } = await withMesh([...stator, `--workers=${threads}`, "--threads=1", memory], (url) =>
    inTurns(url, peer, settings, (seed) => multiTurnWorkload({ ...shape, seed }), options.rounds),
  );
  checkTokenCounts(reports, 0.02);
  const row = (read: (report: Report) => number): string => both(medians(reports, read));
  printTable(
    ["Peer's best", "Prompt tokens", "Output tokens", "Hit rate, %", "First token, ms", "Output tokens/s", "Ratio"],
    [
      [
        setting,
        row(({ tokens }) => tokens.prompt),
        row(({ tokens }) => tokens.output),
        row(({ cacheHitRate }) => 100 * (cacheHitRate ?? Number.NaN)),
        row(({ timeToFirstToken }) => timeToFirstToken!.mean),
        both(speeds(reports)),
        ratioOf(speeds(reports)).toFixed(2),
      ],
    ],
  );
}
