import type { InferenceSession } from "onnxruntime-node";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import { loadRuntime } from "./runtime.js";

export const LOG_ERRORS_ONLY = 3;

export interface ThreadOptions {
  threads: number;
  /** Whether idle threads busy-wait. Faster on cores of their own, and much slower on shared ones. */
  spin: boolean;
}

/** The session's settings for a converted graph. */
export function cpuConfig(spin: boolean): Record<string, string> {
  // Without `x64quantprecision`, products of int8 weights overflow on x86 processors that lack VNNI.
  return { "session.intra_op.allow_spinning": spin ? "1" : "0", "session.x64quantprecision": "1" };
}

/** Loads a converted graph on the CPU, through the Node binding. */
export async function openSession(graphPath: string, { threads, spin }: ThreadOptions): Promise<InferenceSession> {
  const runtime = await loadRuntime();
  try {
    return await runtime.InferenceSession.create(graphPath, {
      executionProviders: ["cpu"],
      intraOpNumThreads: threads,
      // The runtime would keep a memory plan for every shape it sees.
      enableMemPattern: false,
      logSeverityLevel: LOG_ERRORS_ONLY,
      extra: cpuConfig(spin),
    });
  } catch (cause) {
    throw cannotRun(graphPath, cause);
  }
}

export function cannotRun(graphPath: string, cause: unknown): StatorError {
  const message = `cannot run ${graphPath}; delete its folder to convert it again: ${messageOf(cause)}`;
  return new StatorError(Code.Internal, message, { cause });
}
