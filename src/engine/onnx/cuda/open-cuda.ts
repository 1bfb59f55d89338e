import type { CacheShape, Chunk, ModelRunner } from "../../model-runner.js";
import { BrokenLogits } from "../../sampling/sampler.js";
import { OnnxRunner, type OnnxRunnerOptions } from "../cpu/onnx-runner.js";
import {
  compareFirstLayers,
  GREEDY,
  NotFinite,
  passSelfTest,
  selfTestBlocks,
  type Trace,
  traceReference,
} from "../gpu/self-test.js";
import { PREFILL_CHUNK, ROW_BUCKETS } from "./batch.js";
import { CudaDevice } from "./cuda-device.js";
import type { CudaModel } from "./cuda-model.js";
import { CudaRunner } from "./cuda-runner.js";
import type { HalfType } from "./kernels.js";

export interface CudaRunnerOptions extends Omit<OnnxRunnerOptions, "model" | "provider"> {
  model: CudaModel;
  warn: (message: string) => void;
}

/** Loads a model on the GPU, tests it, and captures its graphs. A model whose values overflow f16 gets bf16. */
export async function openCudaRunner(options: CudaRunnerOptions): Promise<CudaRunner> {
  const { model, warn } = options;
  const expected = await traceFirstLayers(options);
  try {
    return await openAs(model.half, expected, options);
  } catch (error) {
    if (model.half === "bf16" || !(error instanceof NotFinite || error instanceof BrokenLogits)) throw error;
    warn("This model's values overflow f16, so it runs in bf16.");
    return openAs("bf16", expected, options);
  }
}

/** A whole model may not fit host memory, and would take minutes to convert. */
async function traceFirstLayers({ model, cache, ...options }: CudaRunnerOptions): Promise<Trace[]> {
  const { contextLength, vocabSize } = model.firstLayers.architecture;
  selfTestBlocks(cache, contextLength);
  const { blockSize } = cache;
  const blockCount = selfTestBlocks({ blockSize, blockCount: Infinity }, contextLength);
  const sampledVocabSize = Math.min(vocabSize, options.sampledVocabSize);
  const setup = { ...options, model: model.firstLayers, cache: { blockSize, blockCount }, sampledVocabSize };
  return traceReference(new OnnxRunner(setup), model.firstLayers.spec, sampledVocabSize);
}

async function openAs(half: HalfType, expected: readonly Trace[], options: CudaRunnerOptions): Promise<CudaRunner> {
  const { model, cache, maxSequences } = options;
  const runner = new CudaRunner(await CudaDevice.open({ ...options, half }), cache, maxSequences);
  try {
    await warmUp(runner, Math.min(PREFILL_CHUNK, model.architecture.contextLength), maxSequences);
    const sampledVocabSize = Math.min(model.firstLayers.architecture.vocabSize, options.sampledVocabSize);
    await passSelfTest(runner, expected, sampledVocabSize, compareFirstLayers);
    return runner;
  } catch (error) {
    await runner.close();
    throw error;
  }
}

/** The first use of a shape loads or compiles its kernels, and the largest step takes the memory that all will use. */
async function warmUp(runner: ModelRunner, longest: number, maxSequences: number): Promise<void> {
  const { blockSize, blockCount }: CacheShape = runner.cache;
  const slots = Array.from({ length: Math.min(blockCount, Math.ceil(longest / blockSize)) }, (_, slot) => slot);
  const chunk = (sequence: number, length: number): Chunk => {
    return { sequence, position: 0, tokens: new Array(length).fill(0), slots, sampling: GREEDY };
  };
  await runner.step([chunk(0, Math.min(longest, slots.length * blockSize))]);
  for (const rows of ROW_BUCKETS) {
    await runner.step(Array.from({ length: rows }, (_, sequence) => chunk(sequence, 1)));
    if (rows >= maxSequences) break;
  }
}
