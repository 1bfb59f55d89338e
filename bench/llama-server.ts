import { availableParallelism } from "node:os";
import { Command, Option } from "commander";
import { multiTurnWorkload, type Report, runLoad, sharedPrefixWorkload, type Workload } from "../src/load/index.js";
import { prepareModel } from "../src/worker/load-model.js";
import { startLlamaServer } from "./peers/llama-server.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { isolate, Processes } from "./support/processes.js";
import { withMesh } from "./support/with-mesh.js";

const options = new Command("bench/llama-server.ts")
  .description("Sends the same loads over HTTP to Stator and to llama-server, in turns, on the same cores.")
  .requiredOption("--llama-bin <folder>", "a llama.cpp that was built for this CPU")
  .requiredOption("--q4-gguf <file>", "the model as Q4_0")
  .requiredOption("--q8-gguf <file>", "the model as Q8_0")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .addOption(new Option("--only <table>", "one of the two").choices(["worker", "chats"]))
  .option("--threads <count>", "for both", parseCount, availableParallelism())
  .option("--output-length <tokens>", "each answer of the first table", parseCount, 64)
  .option("--kv-memory <MiB>", "for each side of the second", parseCount, 1024)
  .parse()
  .opts<{
    llamaBin: string;
    q4Gguf: string;
    q8Gguf: string;
    model: string;
    only?: string;
    threads: number;
    outputLength: number;
    kvMemory: number;
  }>();
const { threads, outputLength } = options;
const GGUFS = { q4: options.q4Gguf, q8: options.q8Gguf };
await prepareModel({ model: options.model, engine: "onnx", precision: "q4" }, undefined);
const { converted } = await prepareModel({ model: options.model, engine: "onnx", precision: "q8" }, undefined);
isolate();

const stator = ["--model", options.model, "--served-model-name=bench"];
const llama = { binFolder: options.llamaBin, threads };
let lastSeed = 0;

/** Runs a new workload on each server, for each round. */
async function inTurns(
  urls: string[],
  workloadOf: (seed: number) => Workload,
  concurrency: number,
  rounds: number,
): Promise<Report[][]> {
  const reports = urls.map((): Report[] => []);
  for (let round = 0; round < rounds; round++) {
    const workload = workloadOf(++lastSeed);
    for (const [side, url] of urls.entries()) {
      const report = await runLoad(workload, { urls: [url], model: "bench", concurrency });
      const { requests, errors } = report;
      if (requests.failed + requests.short > 0) throw new Error(`${url}: ${JSON.stringify([requests, errors])}`);
      reports[side]!.push(report);
    }
  }
  return reports;
}

const medians = (reports: Report[][], read: (report: Report) => number): number[] =>
  reports.map((side) => median(side.map(read)));
const both = (values: number[]): string => values.map((value) => value.toFixed(value < 100 ? 1 : 0)).join(" / ");
const ratioOf = ([ours, theirs]: number[]): number => ours! / theirs!;
const speeds = (reports: Report[][]): number[] => medians(reports, ({ throughput }) => throughput.outputTokens);

async function compareWorker(precision: keyof typeof GGUFS, url: string): Promise<(string | number)[][]> {
  const rows = [];
  const ratios = [];
  for (const context of [128, 1024]) {
    for (const batch of [1, 8, 16]) {
      const workloadOf =
        (suffixLength: number) =>
        (seed: number): Workload =>
          sharedPrefixWorkload({ seed, requests: batch, prefixLength: 0, suffixLength, outputLength });
      // A server of just the right size is the peer's best.
      const peer = {
        ...llama,
        gguf: GGUFS[precision],
        slots: batch,
        slotTokens: context + 2 * outputLength,
        promptCacheMb: 0,
      };
      const reports = await Processes.scope(async (processes) => {
        const urls = [url, await startLlamaServer(processes, peer)];
        return inTurns(urls, workloadOf(context), batch, Math.min(Math.ceil(3072 / batch / context), 7));
      });
      const [ours, theirs] = medians(reports, ({ tokens }) => tokens.prompt + tokens.output);
      if (ours !== theirs) throw new Error(`the two counted ${ours} and ${theirs} tokens`);
      ratios.push(ratioOf(speeds(reports)));
      const firstToken = medians(reports, ({ timeToFirstToken }) => timeToFirstToken!.mean);
      rows.push([
        precision,
        batch,
        context,
        reports[0]!.length,
        both(firstToken),
        both(speeds(reports)),
        ratios.at(-1)!.toFixed(2),
      ]);
      console.error(rows.at(-1)!.join(" "));
    }
  }
  const mean = ratios.reduce((product, ratio) => product * ratio) ** (1 / ratios.length);
  return [...rows, [precision, "Geometric mean", "", "", "", "", mean.toFixed(2)]];
}

if (options.only !== "chats") {
  const rows = [];
  for (const precision of ["q4", "q8"] as const) {
    const flags = [...stator, "--workers=1", `--threads=${threads}`, `--precision=${precision}`];
    rows.push(...(await withMesh(flags, (url) => compareWorker(precision, url))));
  }
  printTable(["Bits", "Batch", "Context", "Rounds", "First token, ms", "Output tokens/s", "Ratio"], rows);
}

if (options.only !== "worker") {
  const [slots, slotTokens] = [8, 1280];
  // The peer's keys and values take 16 bits, and Stator's 32.
  const slotsMb = (slots * slotTokens * converted!.kvBytesPerToken) / 2 / 2 ** 20;
  const peer = { ...llama, gguf: GGUFS.q8, slots, slotTokens, promptCacheMb: Math.floor(options.kvMemory - slotsMb) };
  const shape = { conversations: 16, groups: 4, turns: 4, prefixLength: 512, suffixLength: 48, outputLength: 48 };
  const memory = `--kv-cache-memory=${Math.floor((options.kvMemory * 2 ** 20) / threads)}`;
  const reports = await withMesh([...stator, `--workers=${threads}`, "--threads=1", memory], (url) =>
    Processes.scope(async (processes) => {
      const urls = [url, await startLlamaServer(processes, peer)];
      return inTurns(urls, (seed) => multiTurnWorkload({ ...shape, seed }), slots, 1);
    }),
  );
  const row = (read: (report: Report) => number): string => both(medians(reports, read));
  printTable(
    ["Prompt tokens", "Output tokens", "Hit rate, %", "First token, ms", "Output tokens/s", "Ratio"],
    [
      [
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
