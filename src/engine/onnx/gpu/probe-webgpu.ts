import { Code, messageOf, StatorError } from "../../../common/stator-error.js";
import { DataType, GraphBuilder, tensorType } from "../convert/graph-builder.js";
import type { DeviceSetup } from "../devices.js";
import { loadRuntime } from "../runtime.js";
import { openGraph } from "./providers.js";

const LOG_NOTHING = 4;
const NEEDS = "a GPU and its driver (on Linux, a Vulkan driver and libvulkan.so.1)";

/** Asks the GPU what it can hold. Throws if there is none. */
export async function probeWebGpu(): Promise<DeviceSetup> {
  try {
    await addIn(DataType.FLOAT);
  } catch (cause) {
    // The runtime's own words come last, after its source file and function.
    const reason = messageOf(cause)
      .trim()
      .split(/ was false\. | : FAIL : /)
      .at(-1);
    throw new StatorError(Code.FailedPrecondition, `--device webgpu needs ${NEEDS}: ${reason}`, { cause });
  }
  const cacheOnGpu = await addIn(DataType.FLOAT16).then(
    () => true,
    () => false,
  );
  return { device: "webgpu", cacheOnGpu };
}

async function addIn(type: DataType): Promise<void> {
  const { Tensor } = await loadRuntime();
  const graph = new GraphBuilder();
  graph.input("term", tensorType(type, [4]));
  graph.node("Add", ["term", "term"], ["sum"]);
  graph.output("sum", tensorType(type, [4]));
  const session = await openGraph(graph.serialize("probe"), { logSeverityLevel: LOG_NOTHING });
  const term = type === DataType.FLOAT ? new Tensor(new Float32Array(4)) : new Tensor("float16", new Uint16Array(4));
  await session.run({ term }, { logSeverityLevel: LOG_NOTHING }).finally(() => session.release());
}
