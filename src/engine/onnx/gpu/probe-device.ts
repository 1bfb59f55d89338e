import { Code, messageOf, StatorError } from "../../../common/stator-error.js";
import { DataType, GraphBuilder, tensorType } from "../convert/graph-builder.js";
import type { Device, DeviceSetup } from "../devices.js";
import { loadRuntime } from "../runtime.js";
import { openGraph } from "./providers.js";

const LOG_NOTHING = 4;
const NEEDS = {
  webgpu: "a GPU and its driver (on Linux, a Vulkan driver and libvulkan.so.1)",
  cuda: "an NVIDIA GPU, CUDA, cuDNN and ONNX Runtime's CUDA provider, which docs/gpu.md tells how to install",
};

/** Asks a device what it can hold. Throws if it is not there. */
export async function probeDevice(device: Device): Promise<DeviceSetup> {
  if (device === "cpu") return { device, cacheOnGpu: false };
  try {
    await addOn(device, DataType.FLOAT);
  } catch (cause) {
    // The runtime's own words come last, after its source file and function.
    const reason = messageOf(cause)
      .trim()
      .split(/ was false\. | : FAIL : /)
      .at(-1);
    throw new StatorError(Code.FailedPrecondition, `--device ${device} needs ${NEEDS[device]}: ${reason}`, { cause });
  }
  // The Node binding can hold a tensor on a GPU only through WebGPU.
  if (device === "cuda") return { device, cacheOnGpu: false };
  const cacheOnGpu = await addOn(device, DataType.FLOAT16).then(
    () => true,
    () => false,
  );
  return { device, cacheOnGpu };
}

async function addOn(device: Device, type: DataType): Promise<void> {
  const { Tensor } = await loadRuntime();
  const graph = new GraphBuilder();
  graph.input("term", tensorType(type, [4]));
  graph.node("Add", ["term", "term"], ["sum"]);
  graph.output("sum", tensorType(type, [4]));
  const session = await openGraph(graph.serialize("probe"), device, { logSeverityLevel: LOG_NOTHING });
  const term = type === DataType.FLOAT ? new Tensor(new Float32Array(4)) : new Tensor("float16", new Uint16Array(4));
  await session.run({ term }, { logSeverityLevel: LOG_NOTHING }).finally(() => session.release());
}
