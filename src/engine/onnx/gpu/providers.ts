import { readFile } from "node:fs/promises";
import { fromBinary } from "@bufbuild/protobuf";
import { ModelProtoSchema } from "onnx-buf";
import type { InferenceSession } from "onnxruntime-node";
import type { Provider } from "../c-api/bound-session.js";
import { LOG_ERRORS_ONLY } from "../open-session.js";
import { loadRuntime } from "../runtime.js";

/** Loads a graph that was built in memory. Sessions on WebGPU share one device, and so each other's tensors. */
export async function openGraph(
  graph: Uint8Array,
  options: InferenceSession.SessionOptions = {},
): Promise<InferenceSession> {
  const runtime = await loadRuntime();
  return runtime.InferenceSession.create(graph, {
    executionProviders: ["webgpu"],
    intraOpNumThreads: 1,
    enableMemPattern: false,
    logSeverityLevel: LOG_ERRORS_ONLY,
    ...options,
  });
}

/** Runs the CPU's graph on a GPU, all but attention, so that the cache never has to cross the bus. */
export async function hostCacheProvider(graphPath: string): Promise<Provider> {
  const { graph } = fromBinary(ModelProtoSchema, await readFile(graphPath));
  const attention = graph!.node.filter(({ opType }) => opType === "GroupQueryAttention");
  return { name: "WebGPU", options: { forceCpuNodeNames: attention.map(({ name }) => name).join("\n") } };
}
