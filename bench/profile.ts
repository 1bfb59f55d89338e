import { readdirSync, readFileSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { join } from "node:path";
import { Command, Option } from "commander";
import { convertCheckpoint, PRECISIONS, type Precision, sizeConversion } from "../src/engine/onnx/convert/convert.js";
import { DecoderSession, type Row } from "../src/engine/onnx/cpu/decoder-session.js";
import { prepack } from "../src/engine/onnx/cpu/prepacked.js";
import { SequenceKv } from "../src/engine/onnx/cpu/sequence-kv.js";
import { blockBytesOf, sequenceShapeOf } from "../src/engine/onnx/kv-shape.js";
import { disableFlashAttention } from "../src/engine/onnx/runtime.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { hasExperts } from "../src/model/decoder-spec.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { memoryBandwidth } from "./support/memory-bandwidth.js";
import { scratchFolder } from "./support/processes.js";

const SHAPES = ["1x1x128", "1x1x1024", "4x1x128", "16x1x128", "16x1x1024", "1x32x128", "1x32x1024"];
const GROUPS = [/MatMul|MoE/, /Attention/];

const options = new Command("bench/profile.ts")
  .description("Times steps of the CPU engine, by kind of operator and beside the machine's memory bandwidth.")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .addOption(new Option("--precision <bits>").choices(PRECISIONS).default("q8"))
  .option("--shapes <shape...>", "each is ROWSxNEW_TOKENSxCONTEXT", SHAPES)
  .option("--threads <count>", "compute threads", parseCount, availableParallelism())
  .option("--rounds <count>", "timed steps, after one to warm up", parseCount, 5)
  .parse()
  .opts<{ model: string; precision: Precision; shapes: string[]; threads: number; rounds: number }>();

const { precision, threads, rounds } = options;
const checkpoint = await openCheckpoint(options.model, { weights: true });
const model = await convertCheckpoint(checkpoint, { precision });
const { residentBytes } = await sizeConversion(checkpoint, precision);
if (precision === "q8") disableFlashAttention();
const folder = scratchFolder();
const savedGraph = await prepack(model, console.warn);
const session = new DecoderSession(model, { threads, spin: true, savedGraph, profileTo: join(folder, "profile") });
const shape = sequenceShapeOf(model.spec);
const shapes = options.shapes.map((step) => step.split("x").map(Number) as [number, number, number]);
for (const step of shapes) run(...step);
session.close();

const bandwidth = memoryBandwidth(threads);
const steps = readSteps(join(folder, readdirSync(folder)[0]!));
console.log(`${cpus()[0]?.model}, ${threads} threads, which read memory at ${(bandwidth / 1e9).toFixed(1)} GB/s\n`);
printTable(
  ["Rows", "New tokens", "Context", "ms", "Matrices", "Attention", "The rest", "Of the bandwidth"],
  shapes.map(([rows, length, context], index) => {
    const own = steps.slice(index * (rounds + 1) + 1, (index + 1) * (rounds + 1));
    const [total, matrices, attention] = [0, 1, 2].map((part) => median(own.map((step) => step[part]!)));
    const times = [total!, matrices!, attention!, total! - matrices! - attention!].map((ms) => ms.toFixed(1));
    const bytesPerSecond = (1000 * (residentBytes + rows * context * blockBytesOf(shape, 1))) / total!;
    // A step reads only some of the experts.
    const share = hasExperts(model.spec) ? "" : `${Math.round((100 * bytesPerSecond) / bandwidth)}%`;
    return [rows, length, context, ...times, share];
  }),
);

/** The context is made up, since its values do not change the time. */
function run(count: number, length: number, context: number): void {
  const rows = Array.from({ length: count }, (_, row): Row => {
    const kv = new SequenceKv(shape);
    kv.reserve(context);
    for (const plane of kv.planes) plane.fill(0.1);
    return { kv, tokens: Array.from({ length }, (_, index) => row * length + index) };
  });
  for (let round = 0; round <= rounds; round++) {
    for (const { kv } of rows) kv.length = context - length;
    session.forward({ rows, wanted: rows.map((_, row) => (row + 1) * length - 1) });
  }
  for (const { kv } of rows) kv.close();
}

/** Each run's milliseconds in all, and then in each of `GROUPS`. A run's event follows those of its nodes. */
function readSteps(path: string): number[][] {
  const events: { name: string; dur: number; args?: { op_name?: string } }[] = JSON.parse(readFileSync(path, "utf8"));
  const runs: number[][] = [];
  let sums = GROUPS.map(() => 0);
  for (const { name, dur, args } of events) {
    const group = GROUPS.findIndex((pattern) => pattern.test(args?.op_name ?? ""));
    if (group >= 0) sums[group]! += dur / 1000;
    if (name !== "model_run") continue;
    runs.push([dur / 1000, ...sums]);
    sums = GROUPS.map(() => 0);
  }
  return runs;
}
