import type { InferenceSession } from "onnxruntime-node";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import { loadRuntime } from "./runtime.js";

export const LOG_ERRORS_ONLY = 3;

export interface ThreadOptions {
  threads: number;
  /** Whether idle threads busy-wait. Faster on cores of their own, and much slower on shared ones. */
  spin: boolean;
}

export type Provider = InferenceSession.ExecutionProviderConfig;

/** Loads a converted graph. The CPU runs whatever `provider` does not. */
export async function openSession(
  graphPath: string,
  { threads, spin }: ThreadOptions,
  provider: Provider = "cpu",
): Promise<InferenceSession> {
  const runtime = await loadRuntime();
  try {
    return await runtime.InferenceSession.create(graphPath, {
      executionProviders: [provider],
      intraOpNumThreads: threads,
      // The runtime would keep a memory plan for every shape it sees, and a decoder's change with each step.
      enableMemPattern: false,
      logSeverityLevel: LOG_ERRORS_ONLY,
      // Without `x64quantprecision`, products of int8 weights overflow on x86 processors that lack VNNI.
      extra: { session: { intra_op: { allow_spinning: spin ? "1" : "0" }, x64quantprecision: "1" } },
    });
  } catch (cause) {
    throw cannotRun(graphPath, cause);
  }
}

export function cannotRun(graphPath: string, cause: unknown): StatorError {
  const message = `cannot run ${graphPath}; delete its folder to convert it again: ${messageOf(cause)}`;
  return new StatorError(Code.Internal, message, { cause });
}
