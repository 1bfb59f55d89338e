import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import type { AnyRunner } from "../model-runner.js";
import { OnnxRunner, type OnnxRunnerOptions } from "./cpu/onnx-runner.js";
import type { DeviceSetup } from "./devices.js";
import { testAttention } from "./gpu/attention-test.js";
import { checkPagedSupport } from "./gpu/paged-graph.js";
import { checkBlockSize, PagedRunner } from "./gpu/paged-runner.js";
import { hostCacheProvider } from "./gpu/providers.js";
import { compareTraces, selfTestBlocks, traceRunner } from "./gpu/self-test.js";

export interface RunnerOptions extends Omit<OnnxRunnerOptions, "provider"> {
  /** The CPU, unless given. */
  deviceSetup?: DeviceSetup;
  warn: (message: string) => void;
}

/** Loads a model on its device. A GPU runner is returned only after its results have matched those of the CPU. */
export async function openRunner({ deviceSetup, ...options }: RunnerOptions): Promise<AnyRunner> {
  if (!deviceSetup || deviceSetup.device === "cpu") return OnnxRunner.create(options);
  const { device, cacheOnGpu } = deviceSetup;
  const { model, cache, warn } = options;
  if (cacheOnGpu) {
    checkPagedSupport(model.spec);
    checkBlockSize(cache.blockSize);
  }
  const blockCount = selfTestBlocks(cache, model.architecture.contextLength);
  const reference = await OnnxRunner.create({ ...options, cache: { ...cache, blockCount } });
  const expected = await traceRunner(reference, options).finally(() => reference.close());

  if (device === "webgpu" && !cacheOnGpu) warn("This GPU has no f16, so the KV cache and attention stay on the CPU.");
  let runner: AnyRunner | undefined;
  try {
    if (cacheOnGpu) await testAttention(model.architecture, cache.blockSize);
    runner = cacheOnGpu
      ? await PagedRunner.create(options)
      : await OnnxRunner.create({ ...options, provider: await hostCacheProvider(model.graphPath) });
    compareTraces(await traceRunner(runner, options), expected);
    return runner;
  } catch (cause) {
    await runner?.close();
    const advice = "Update the driver, make the KV cache smaller if memory ran out, or use --device cpu";
    const message = `--device ${device} failed its self-test: ${messageOf(cause)}. ${advice}`;
    throw new StatorError(Code.FailedPrecondition, message, { cause });
  }
}
