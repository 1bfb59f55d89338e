import type { ModelRunner } from "../../model-runner.js";
import { OnnxRunner, type OnnxRunnerOptions } from "../cpu/onnx-runner.js";
import { testAttention } from "./attention-test.js";
import { checkDeviceSupport } from "./device-support.js";
import { checkBlockSize, PagedRunner } from "./paged-runner.js";
import { compareTraces, passSelfTest, selfTestBlocks, traceReference } from "./self-test.js";

/** Loads a model on WebGPU, and compares it with the CPU. */
export async function openWebGpuRunner(
  { warn, ...options }: OnnxRunnerOptions & { warn: (message: string) => void },
  cacheOnGpu: boolean,
): Promise<ModelRunner> {
  const { model, cache } = options;
  checkDeviceSupport(model.spec, "webgpu", model.precision);
  if (cacheOnGpu) checkBlockSize(cache.blockSize);
  const blockCount = selfTestBlocks(cache, model.architecture.contextLength);
  const reference = new OnnxRunner({ ...options, cache: { ...cache, blockCount } });
  const expected = await traceReference(reference, model.spec, options.sampledVocabSize);

  if (cacheOnGpu) await testAttention(model.architecture, cache.blockSize);
  else warn("This GPU has no f16, so the KV cache and attention stay on the CPU.");
  const runner = cacheOnGpu
    ? await PagedRunner.create(options)
    : new OnnxRunner({ ...options, provider: { name: "WebGPU", options: {} } });
  try {
    await passSelfTest(runner, expected, options.sampledVocabSize, compareTraces);
    return runner;
  } catch (error) {
    await runner.close();
    throw error;
  }
}
