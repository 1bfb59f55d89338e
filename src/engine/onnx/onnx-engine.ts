import { Worker } from "node:worker_threads";
import { ownBuffers } from "../../common/discard-buffers.js";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import { Feature } from "../../gen/stator/v1/model_card_pb.js";
import type { Engine, EngineListener } from "../engine.js";
import type { GrammarCompiler } from "../grammar/grammar-compiler.js";
import { type LoopConnector, ScheduledEngine } from "../scheduler/scheduled-engine.js";
import type { SchedulerLimits } from "../scheduler/scheduler.js";
import type { LoopReport } from "../scheduler/step-loop.js";
import type { RunnerOptions } from "./open-runner.js";
import { disableTelemetry } from "./runtime.js";

// Through dist/, so that the compiled file is found from the TypeScript source as well.
const THREAD_ENTRY = new URL("../../../dist/engine/onnx/onnx-thread.js", import.meta.url);

export const ONNX_FEATURES = [
  Feature.PENALTIES,
  Feature.LOGIT_BIAS,
  Feature.MIN_TOKENS,
  Feature.LOGPROBS,
  Feature.PROMPT_LOGPROBS,
  Feature.JSON_SCHEMA,
  Feature.TAGGED_SCHEMAS,
  Feature.DELAYED_CONSTRAINT,
  Feature.REPLAY,
];

export interface ThreadSetup {
  runner: Omit<RunnerOptions, "warn">;
  limits: SchedulerLimits;
}

export type ThreadMessage = LoopReport | { kind: "ready" } | { kind: "warning"; message: string };

/** Loads a converted model on a thread of its own, where the scheduler and the sampler run too. */
export function startOnnxEngine(
  { warn, ...runner }: RunnerOptions,
  limits: SchedulerLimits,
  listener: EngineListener,
  grammars?: GrammarCompiler,
): Promise<Engine> {
  disableTelemetry();
  const thread = new Worker(THREAD_ENTRY, { workerData: { runner, limits } satisfies ThreadSetup, execArgv: [] });
  return new Promise((resolve, reject) => {
    let onReport = (report: LoopReport): void => {
      if (report.kind === "failed") reject(new StatorError(Code.FailedPrecondition, report.message));
    };
    const connect: LoopConnector = (receive) => {
      onReport = receive;
      return (command) => thread.postMessage(command, command.kind === "write" ? ownBuffers(command.blocks) : []);
    };
    thread.on("message", (message: ThreadMessage) => {
      if (message.kind === "warning") warn(message.message);
      else if (message.kind === "ready") resolve(new ScheduledEngine(connect, runner.cache, listener, grammars));
      else onReport(message);
    });
    thread.on("error", (error) => onReport({ kind: "failed", message: messageOf(error) }));
  });
}
