import { availableParallelism } from "node:os";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { Command } from "commander";
import { convertCheckpoint } from "../src/engine/onnx/convert/convert.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { engineSpeeds } from "./support/engine-speeds.js";
import type { Speeds } from "./support/llama-cpp.js";

const options = new Command("bench/engine-baseline.ts")
  .description("Times the engine beside that of another commit, in turns, and prints medians.")
  .requiredOption("--baseline <folder>", "a checkout of the other commit, with its dependencies installed")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--rounds <count>", "the measurements behind a median", parseCount, 7)
  .parse()
  .opts<{ baseline: string; model: string; rounds: number }>();

const baselineFile = pathToFileURL(resolve(options.baseline, "bench/support/engine-speeds.ts"));
const baseline: { engineSpeeds: typeof engineSpeeds } = await import(baselineFile.href);
const checkpoint = await openCheckpoint(options.model, { weights: true });
const rows: string[][] = [];
for (const precision of ["q8", "q4"] as const) {
  const model = await convertCheckpoint(checkpoint, { precision });
  const setup = { model, threads: availableParallelism(), cacheTokens: 16_384, prefillChunkTokens: 128 };
  for (const [batch, context] of [
    [1, 128],
    [8, 128],
    [1, 1024],
  ] as const) {
    const workload = { batch, context, decodeSteps: 32 };
    const rounds: [Speeds, Speeds][] = [];
    for (let round = 0; round < options.rounds; round++)
      rounds.push([await engineSpeeds(setup, workload), await baseline.engineSpeeds(setup, workload)]);
    const cells = (phase: keyof Speeds): string[] => [
      median(rounds.map(([ours]) => ours[phase])).toFixed(0),
      median(rounds.map(([ours, theirs]) => ours[phase] / theirs[phase])).toFixed(2),
    ];
    rows.push([precision, `${batch} × ${context}`, ...cells("prefill"), ...cells("decode")]);
  }
}
const ratio = "Times the baseline's";
printTable(["Precision", "Batch × context", "Prefill, tokens/s", ratio, "Decode, tokens/s", ratio], rows);
