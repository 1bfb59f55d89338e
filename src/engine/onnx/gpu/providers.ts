import type { InferenceSession } from "onnxruntime-node";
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
