import { Gpu, type GpuFacts } from "./driver.js";
import { loadWheel, runtimeWithProvider } from "./libraries.js";
import { NVIDIA_WHEELS } from "./wheels.js";

/** Describes the GPU that a worker would use. Throws, with the remedy, if it or a library is missing. */
export function probeCuda(): GpuFacts {
  const gpu = new Gpu();
  try {
    runtimeWithProvider();
    for (const wheel of NVIDIA_WHEELS) loadWheel(wheel);
    return gpu.facts();
  } finally {
    gpu.close();
  }
}
