import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import type { ModelRunner } from "../model-runner.js";
import type { ConvertedModel } from "./convert/convert.js";
import { type CpuOptions, type DraftSource, openCpuRunner } from "./cpu/open-cpu.js";
import type { CudaModel } from "./cuda/cuda-model.js";
import { openCudaRunner } from "./cuda/open-cuda.js";
import type { DeviceSetup } from "./devices.js";
import { openWebGpuRunner } from "./gpu/open-webgpu.js";

export interface RunnerOptions extends CpuOptions {
  model: ConvertedModel | CudaModel;
  /** The CPU, unless given. */
  deviceSetup?: DeviceSetup;
  /** Only for the CPU. */
  draft?: DraftSource | undefined;
}

/** Loads a model on its device. A GPU runner is returned only after its results have matched those of the CPU. */
export async function openRunner({ deviceSetup, model, ...options }: RunnerOptions): Promise<ModelRunner> {
  const { device = "cpu", cacheOnGpu = false } = deviceSetup ?? {};
  try {
    if ("weights" in model) return await openCudaRunner({ ...options, model });
    if (device === "webgpu") return await openWebGpuRunner({ ...options, model }, cacheOnGpu);
  } catch (cause) {
    // Such an error names its own remedy.
    if (cause instanceof StatorError) throw cause;
    const advice = "Update the driver, make the KV cache smaller if memory ran out, or use --device cpu";
    const message = `--device ${device} failed its self-test: ${messageOf(cause)}. ${advice}`;
    throw new StatorError(Code.FailedPrecondition, message, { cause });
  }
  return openCpuRunner(model, options);
}
