// Prefill and greedy decoding through WebGPU, beside eager bf16 transformers on the same GPU.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { Command, Option } from "commander";
import { convertCheckpoint, PRECISIONS, type Precision } from "../src/engine/onnx/convert/convert.js";
import { probeWebGpu } from "../src/engine/onnx/gpu/probe-webgpu.js";
import { openRunner } from "../src/engine/onnx/open-runner.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { WEBGPU_PREFILL_CHUNK } from "../src/worker/engines/onnx-device.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { type Timing, timeRunner, type Workload } from "./support/gpu-timing.js";
import { printProfile } from "./support/webgpu-profile.js";

const PEER = fileURLToPath(new URL("webgpu_peer.py", import.meta.url));

const options = new Command()
  .requiredOption("--model <folder>", "a checkpoint, such as the one that gpu_checkpoint.py writes")
  .addOption(new Option("--precision <bits...>").choices(PRECISIONS).default(["q8"]))
  .option("--python <path>", "a Python with torch and transformers; without it there is no peer")
  .option("--steps <count>", "decoding steps", parseCount, 32)
  .option("--rounds <count>", "timed rounds, after one to warm up", parseCount, 3)
  .option("--block-size <tokens>", "as for a worker", parseCount, 16)
  .option("--prefill-chunk <tokens>", "as for a worker", parseCount, WEBGPU_PREFILL_CHUNK)
  .option("--profile", "also print the GPU's time by shader")
  .parse()
  .opts<{
    model: string;
    precision: Precision[];
    python?: string;
    steps: number;
    rounds: number;
    blockSize: number;
    prefillChunk: number;
    profile?: true;
  }>();

const { steps, rounds, blockSize } = options;
const workloads: Workload[] = [128, 2048].flatMap((context) => [1, 16, 64].map((batch) => ({ batch, context, steps })));
const checkpoint = await openCheckpoint(options.model, { weights: true });
const peer = options.python ? timePeer(options.python) : undefined;

for (const precision of options.precision) {
  const model = await convertCheckpoint(checkpoint, { precision });
  const { vocabSize } = model.architecture;
  const cache = { blockSize, blockCount: 64 * (Math.ceil((2048 + steps) / blockSize) + 2) };
  const setup = {
    model,
    cache,
    threads: 4,
    spin: false,
    maxSequences: 64,
    sampledVocabSize: vocabSize,
    warn: console.warn,
  };
  const runner = await openRunner({ ...setup, deviceSetup: await probeWebGpu() });
  const rows: (string | number)[][] = [];
  for (const [index, workload] of workloads.entries()) {
    const timings: Timing[] = [];
    for (let round = 0; round <= rounds; round++) {
      timings.push(await timeRunner(runner, workload, { vocabSize, prefillChunkTokens: options.prefillChunk }));
    }
    const cells = (["decode", "prefill"] as const).flatMap((phase) => {
      const own = speedOf(timings.slice(1), phase, workload);
      const theirs = peer && Math.max(...peer.map((backend) => speedOf(backend[index]!, phase, workload)));
      return [Math.round(own), ...(theirs ? [Math.round(theirs), `${(own / theirs).toFixed(2)}x`] : ["", ""])];
    });
    rows.push([workload.context, workload.batch, ...cells]);
  }
  await runner.close();
  console.log(`Tokens a second at --precision ${precision}\n`);
  printTable(["Context", "Batch", "Decode", "Peer", "Ratio", "Prefill", "Peer", "Ratio"], rows);
  if (!options.profile) continue;
  await printProfile(setup, { rows: 1, tokens: 1, context: 128 });
  await printProfile(setup, { rows: 16, tokens: 1, context: 128 });
  await printProfile(setup, { rows: 64, tokens: 1, context: 2048 });
  await printProfile(setup, { rows: 1, tokens: 2048, context: 2048 });
}

/** By back end, workload and round. */
function timePeer(python: string): Timing[][][] {
  const args = [PEER, checkpoint.directory, JSON.stringify(workloads), String(rounds)];
  const { about, backends } = JSON.parse(execFileSync(python, args, { encoding: "utf8" }));
  console.log(`${about}, Node ${process.version}\n`);
  return backends;
}

/** The median, once every round is seen to have done the workload's tokens. */
function speedOf(timings: readonly Timing[], phase: "prefill" | "decode", { batch, context }: Workload): number {
  const tokens = batch * (phase === "prefill" ? context : steps);
  const odd = timings.find((timing) => timing[`${phase}Tokens`] !== tokens);
  if (odd) throw new Error(`expected ${tokens} ${phase} tokens, got ${odd[`${phase}Tokens`]}`);
  return tokens / median(timings.map((timing) => timing[`${phase}Seconds`]));
}
