// The time of one step on CUDA, with no scheduler or server. Run it under Nsight Compute for each kernel's time.
import { Command, Option } from "commander";
import type { Chunk } from "../src/engine/model-runner.js";
import { WORKER_PRECISIONS, type WorkerPrecision } from "../src/engine/onnx/convert/convert.js";
import { pageSizeFor } from "../src/engine/onnx/cuda/batch.js";
import { CudaDevice } from "../src/engine/onnx/cuda/cuda-device.js";
import { prepareCudaModel } from "../src/engine/onnx/cuda/cuda-model.js";
import { CudaRunner } from "../src/engine/onnx/cuda/cuda-runner.js";
import { mix32 } from "../src/engine/sampling/sampler.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { median, parseCount, printTable } from "./support/command-line.js";

const BLOCK_SIZE = 16;
const SHAPES = ["1x1x128", "16x1x128", "64x1x128", "1x1x2048", "16x1x2048", "64x1x2048", "1x128x128", "4x2048x2048"];

const options = new Command()
  .requiredOption("--model <folder>", "a checkpoint, such as gpu_checkpoint.py writes")
  .addOption(new Option("--precision <bits>").choices(WORKER_PRECISIONS).default("f16"))
  .option("--shapes <shape...>", "each is ROWSxNEW_TOKENSxCONTEXT", SHAPES)
  .option("--rounds <count>", "timed steps, after one to warm up", parseCount, 15)
  .option("--temperature <value>", "to sample, with Qwen3's top-k and top-p", Number, 0)
  .parse()
  .opts<{ model: string; precision: WorkerPrecision; shapes: string[]; rounds: number; temperature: number }>();

const model = await prepareCudaModel(await openCheckpoint(options.model, { weights: true }), options);
const { vocabSize, headSize } = model.architecture;
const pageBlocks = pageSizeFor(headSize, BLOCK_SIZE) / BLOCK_SIZE;
const shapes = options.shapes.map((shape) => shape.split("x").map(Number) as [number, number, number]);
const blocksOf = (context: number): number => Math.ceil(context / BLOCK_SIZE / pageBlocks) * pageBlocks;
const blockCount = Math.max(...shapes.map(([rows, , context]) => rows * blocksOf(context)));
const cache = { blockSize: BLOCK_SIZE, blockCount, pageBlocks };
const device = await CudaDevice.open({ model, cache, sampledVocabSize: vocabSize, half: model.half });
const runner = new CudaRunner(device, cache, Infinity);
const sampling = { temperature: options.temperature, topK: 20, topP: 0.95, minP: 0, seed: 0n };

const rows: (string | number)[][] = [];
for (const [count, length, context] of shapes) {
  const chunks = Array.from({ length: count }, (_, sequence): Chunk => {
    const tokens = Array.from({ length }, (_, index) => (mix32(sequence * length + index) >>> 0) % vocabSize);
    const slots = Array.from({ length: blocksOf(context) }, (_, block) => sequence * blocksOf(context) + block);
    return { sequence, position: context - length, tokens, slots, sampling };
  });
  const [launches, steps]: [number[], number[]] = [[], []];
  for (let round = 0; round <= options.rounds; round++) {
    const startedAt = performance.now();
    const finish = runner.launch(chunks);
    launches.push(performance.now() - startedAt);
    finish();
    steps.push(performance.now() - startedAt);
  }
  const times = [steps[0]!, median(launches.slice(1)), median(steps.slice(1))];
  rows.push([count, length, context, ...times.map((ms) => ms.toFixed(2))]);
}
await runner.close();
printTable(["Rows", "New tokens", "Context", "First time, ms", "To launch", "In all"], rows);
