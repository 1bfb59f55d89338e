import { randomInt } from "node:crypto";
import { availableParallelism } from "node:os";
import { Command, Option } from "commander";
import type { AdapterWeights } from "../src/engine/engine.js";
import { productsOf, widthsOf } from "../src/engine/onnx/convert/adapted-graph.js";
import { PRECISIONS, type Precision } from "../src/engine/onnx/convert/convert.js";
import { openCpuRunner } from "../src/engine/onnx/cpu/open-cpu.js";
import { disableFlashAttention } from "../src/engine/onnx/runtime.js";
import { Scheduler } from "../src/engine/scheduler/scheduler.js";
import { prepareOnnxModel } from "../src/worker/engines/onnx.js";
import { median, parseCount, printTable } from "./support/command-line.js";

const SAMPLING = { temperature: 0.6, topK: 20, topP: 0.95, minP: 0, seed: 1n };
const SHAPES = [
  { title: "rank 8 on `q_proj` and `v_proj`", rank: 8, targets: /[qv]_proj/ },
  { title: "rank 8 on every linear layer", rank: 8, targets: /./ },
  { title: "rank 16 on every linear layer", rank: 16, targets: /./ },
];
const ADAPTERS = 4;

const options = new Command("bench/lora.ts")
  .description("Times a batch of four adapters against a batch of the base on a worker without any. They take turns.")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .addOption(new Option("--precision <bits>").choices(PRECISIONS).default("q8"))
  .option("--batch <count>", "requests, dealt to the adapters", parseCount, 8)
  .option("--context <tokens>", "in each prompt", parseCount, 128)
  .option("--steps <count>", "of decoding", parseCount, 32)
  .option("--threads <count>", "compute threads", parseCount, availableParallelism())
  .option("--rounds <count>", "turns behind a median, after one to warm up", parseCount, 5)
  .parse()
  .opts<
    { model: string; precision: Precision } & Record<"batch" | "context" | "steps" | "threads" | "rounds", number>
  >();

const { batch, context, steps, threads } = options;
const { converted: model } = await prepareOnnxModel(options);
if (options.precision === "q8") disableFlashAttention();
const { vocabSize } = model.architecture;
const contextLength = context + steps + batch * Math.ceil(context / 64) + 16;
const cache = { blockSize: 16, blockCount: batch * Math.ceil(contextLength / 16) };
const setup = { cache, threads, spin: true, maxSequences: batch, sampledVocabSize: vocabSize, warn: console.warn };
const plain = await openCpuRunner(model, setup);
const adapted = await openCpuRunner({ ...model, takesAdapters: true }, setup);
const cases = [
  { title: "The base", runner: plain, adapters: [] },
  { title: "The base, on a worker that takes adapters", runner: adapted, adapters: [] },
  ...SHAPES.map(({ title, rank, targets }) => ({
    title: `Four adapters of ${title}`,
    runner: adapted,
    adapters: Array.from({ length: ADAPTERS }, (_, index) => randomAdapter(`${index}`, rank, targets)),
  })),
];

const speeds = cases.map((): number[][] => []);
for (let round = 0; round <= options.rounds; round++) {
  for (const [index, own] of cases.entries()) speeds[index]!.push(await measure(own));
}
await Promise.all([plain.close(), adapted.close()]);
printTable(
  ["Tokens a second", "Prefill", "Decode"],
  cases.map(({ title }, index) => [
    title,
    ...[0, 1].map((phase) => {
      const [base, own] = [0, index].map((at) => speeds[at]!.slice(1).map((speed) => speed[phase]!));
      return `${median(own!).toFixed(0)} (${median(own!.map((speed, round) => speed / base![round]!)).toFixed(2)}x)`;
    }),
  ]),
);

/** In the layout of `packAdapter`. The values do not change the time. */
function randomAdapter(digest: string, rank: number, targets: RegExp): AdapterWeights {
  const products = productsOf(model.spec);
  const ranks = Uint32Array.from(
    products,
    (own) => rank * own.filter(({ weight }) => targets.test(weight.name)).length,
  );
  const offsets = new Float64Array(products.length + 1);
  for (const [index, { inputs, outputs }] of products.map(widthsOf).entries())
    offsets[index + 1] = offsets[index]! + ranks[index]! * (inputs + outputs);
  const values = new Float32Array(offsets.at(-1)!).map(() => (Math.random() - 0.5) / 50);
  return { digest, values, ranks, offsets };
}

/** Times the scheduler, the runner and the sampler together. Gives tokens a second, in prefill and then in decoding. */
async function measure({ runner, adapters }: (typeof cases)[number]): Promise<number[]> {
  const scheduler = new Scheduler(runner, { contextLength, maxSequences: batch, prefillChunkTokens: 128 });
  const step = async (): Promise<number> => scheduler.commit(await runner.step(scheduler.plan())).length;
  for (let id = 0; id < batch; id++) {
    const adapter = adapters[id % ADAPTERS];
    const tokens = Array.from({ length: context }, () => randomInt(vocabSize));
    const cacheKey = { salt: "", adapter: adapter?.digest };
    scheduler.add(id, { tokens, maxTokens: contextLength, sampling: SAMPLING, stopTokenIds: [], cacheKey, adapter });
  }
  const startedAt = performance.now();
  while (scheduler.load.waiting + scheduler.load.prefillTokens > 0) await step();
  const prefilledAt = performance.now();
  let decoded = 0;
  for (let index = 0; index < steps; index++) decoded += await step();
  const decodeMs = performance.now() - prefilledAt;
  if (decoded !== batch * steps) throw new Error(`expected ${batch * steps} tokens, got ${decoded}`);
  for (let id = 0; id < batch; id++) scheduler.cancel(id, false);
  return [(1000 * batch * context) / (prefilledAt - startedAt), (1000 * decoded) / decodeMs];
}
