import { readFile } from "node:fs/promises";
import { fromBinary } from "@bufbuild/protobuf";
import { ModelProtoSchema } from "onnx-buf";
import type { InferenceSession } from "onnxruntime-node";
import type { Device } from "../devices.js";
import { LOG_ERRORS_ONLY, type Provider } from "../open-session.js";
import { loadRuntime } from "../runtime.js";

/** Loads a graph that was built in memory. Sessions on WebGPU share one device, and so each other's tensors. */
export async function openGraph(
  graph: Uint8Array,
  device: Device,
  options: InferenceSession.SessionOptions = {},
): Promise<InferenceSession> {
  const runtime = await loadRuntime();
  return runtime.InferenceSession.create(graph, {
    executionProviders: [device],
    intraOpNumThreads: 1,
    enableMemPattern: false,
    logSeverityLevel: LOG_ERRORS_ONLY,
    ...options,
  });
}

/** Runs the CPU's graph on a GPU, all but attention, so that the cache never has to cross the bus. */
export async function hostCacheProvider(device: Device, graphPath: string): Promise<Provider> {
  // CUDA has no f32 kernel for attention, so the runtime runs it on the CPU without being told.
  if (device !== "webgpu") return device;
  const { graph } = fromBinary(ModelProtoSchema, await readFile(graphPath));
  const attention = graph!.node.filter(({ opType }) => opType === "GroupQueryAttention");
  return { name: device, forceCpuNodeNames: attention.map(({ name }) => name) };
}
