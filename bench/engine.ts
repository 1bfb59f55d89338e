import { availableParallelism, cpus } from "node:os";
import { Command } from "commander";
import { convertCheckpoint } from "../src/engine/onnx/convert/convert.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { type EngineSetup, engineSpeeds } from "./support/engine-speeds.js";
import { type Peer, peerSpeeds, type Speeds, type Workload } from "./support/llama-cpp.js";

const BATCHES = [1, 8];
const CONTEXTS = [128, 1024];
const CACHE_TOKENS = 16_384;
const COMPARED_CACHE_TOKENS = [256, 65_536];

const options = new Command("bench/engine.ts")
  .description("Times the engine beside llama-batched-bench, in turns, and prints medians.")
  .requiredOption("--llama-bin <folder>", "where llama-batched-bench is")
  .requiredOption("--q4-gguf <file>", "the same model as Q4_0")
  .requiredOption("--q8-gguf <file>", "the same model as Q8_0")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--threads <count>", "for both engines", parseCount, availableParallelism())
  .option("--rounds <count>", "the most measurements behind a median", parseCount, 15)
  .option("--seconds <count>", "start no further round of a workload after this long", parseCount, 25)
  .option("--decode-steps <count>", "steps timed in each measurement", parseCount, 32)
  .option("--prefill-chunk <tokens>", "prompt tokens in a step", parseCount, 128)
  .parse()
  .opts<{
    llamaBin: string;
    q4Gguf: string;
    q8Gguf: string;
    model: string;
    threads: number;
    rounds: number;
    seconds: number;
    decodeSteps: number;
    prefillChunk: number;
  }>();
const { threads, decodeSteps } = options;

const checkpoint = await openCheckpoint(options.model, { weights: true });
const contests = [
  { setup: await setUp("q4"), peer: peerWith(options.q4Gguf), target: 0.9 },
  { setup: await setUp("q8"), peer: peerWith(options.q8Gguf), target: 0.75 },
];
console.log(`${checkpoint.name}, ${threads} threads of ${cpus()[0]?.model}\n`);
await compareWithPeer();
await compareCacheSizes(contests[0]!.setup);

async function setUp(precision: "q4" | "q8"): Promise<EngineSetup> {
  const model = await convertCheckpoint(checkpoint, { precision });
  return { model, threads, cacheTokens: CACHE_TOKENS, prefillChunkTokens: options.prefillChunk };
}

function peerWith(gguf: string): Peer {
  return { binFolder: options.llamaBin, gguf, threads };
}

async function compareWithPeer(): Promise<void> {
  const workloads = CONTEXTS.flatMap((context) => BATCHES.map((batch): Workload => ({ batch, context, decodeSteps })));
  const rows = [];
  for (const { setup, peer, target } of contests) {
    const { precision } = setup.model;
    for (const workload of workloads) {
      const { batch, context } = workload;
      console.error(`${precision}, batch ${batch}, context ${context}`);
      const [ours, theirs] = await inTurns([() => engineSpeeds(setup, workload), () => peerSpeeds(peer, workload)]);
      for (const phase of ["prefill", "decode"] as const) {
        const ratio = ours![phase] / theirs![phase];
        const speeds = [ours![phase].toFixed(0), theirs![phase].toFixed(0)];
        const verdict = `${target} ${ratio >= target ? "met" : "missed"}`;
        rows.push([precision, phase, batch, context, ours!.rounds, ...speeds, ratio.toFixed(2), verdict]);
      }
    }
  }
  printTable(
    ["Precision", "Phase", "Batch", "Context", "Rounds", "Stator tok/s", "llama.cpp tok/s", "Ratio", "Target"],
    rows,
  );
}

async function compareCacheSizes(setup: EngineSetup): Promise<void> {
  const workload = { batch: 1, context: 128, decodeSteps: 64 };
  const speeds = await inTurns(
    COMPARED_CACHE_TOKENS.map((cacheTokens) => () => engineSpeeds({ ...setup, cacheTokens }, workload)),
  );
  printTable(
    ["Cache tokens", `Decode step, ms (${setup.model.precision}, batch 1, context ${workload.context})`],
    speeds.map(({ decode }, index) => [COMPARED_CACHE_TOKENS[index]!, (1000 / decode).toFixed(2)]),
  );
}

/** Taking turns spreads a noisy spell over every contender. Gives each one's medians. */
async function inTurns(contenders: readonly (() => Promise<Speeds>)[]): Promise<(Speeds & { rounds: number })[]> {
  const samples = contenders.map((): Speeds[] => []);
  const deadline = performance.now() + options.seconds * 1000;
  for (let round = 0; round < options.rounds && performance.now() < deadline; round++) {
    for (const [index, measure] of contenders.entries()) samples[index]!.push(await measure());
  }
  return samples.map((own) => ({
    rounds: own.length,
    prefill: median(own.map(({ prefill }) => prefill)),
    decode: median(own.map(({ decode }) => decode)),
  }));
}
