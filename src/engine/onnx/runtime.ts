import { cannotLoad } from "../../common/native.js";

export type Runtime = typeof import("onnxruntime-node");

/**
 * Stops ONNX Runtime from reporting home. Call it on the main thread, before any thread loads the runtime:
 * a worker thread's `process.env` is a copy that native code never sees.
 */
export function disableTelemetry(): void {
  process.env.ORT_DISABLE_TELEMETRY = "1";
}

/**
 * Has sessions that are opened from now on use plain attention on the CPU. Flash attention rounds differently with the
 * length of a chunk, the number of threads and the size of the batch. Call it on the main thread, like `disableTelemetry`.
 */
export function disableFlashAttention(): void {
  process.env.ORT_GQA_DISABLE_FLASH_ATTENTION = "1";
}

/** Loads the native library on first use, so that processes that run no model never pay for it. */
export async function loadRuntime(): Promise<Runtime> {
  disableTelemetry();
  try {
    return await import("onnxruntime-node");
  } catch (cause) {
    throw cannotLoad("onnxruntime-node", cause);
  }
}
