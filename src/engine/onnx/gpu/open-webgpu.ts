import type { ModelRunner } from "../../model-runner.js";
import { OnnxRunner, type OnnxRunnerOptions } from "../cpu/onnx-runner.js";
import { testAttention } from "./attention-test.js";
import { checkPagedSupport } from "./paged-layers.js";
import { checkBlockSize, PagedRunner } from "./paged-runner.js";
import { compareTraces, selfTestBlocks, traceRunner } from "./self-test.js";

/** Loads a model on WebGPU, and compares it with the CPU. */
export async function openWebGpuRunner(
  { warn, ...options }: OnnxRunnerOptions & { warn: (message: string) => void },
  cacheOnGpu: boolean,
): Promise<ModelRunner> {
  const { model, cache } = options;
  if (cacheOnGpu) {
    checkPagedSupport(model.spec, "webgpu");
    checkBlockSize(cache.blockSize);
  }
  const blockCount = selfTestBlocks(cache, model.architecture.contextLength);
  const reference = new OnnxRunner({ ...options, cache: { ...cache, blockCount } });
  const expected = await traceRunner(reference, options).finally(() => reference.close());

  if (cacheOnGpu) await testAttention(model.architecture, cache.blockSize);
  else warn("This GPU has no f16, so the KV cache and attention stay on the CPU.");
  const runner = cacheOnGpu
    ? await PagedRunner.create(options)
    : new OnnxRunner({ ...options, provider: { name: "WebGPU", options: {} } });
  try {
    compareTraces(await traceRunner(runner, options), expected);
    return runner;
  } catch (error) {
    await runner.close();
    throw error;
  }
}
