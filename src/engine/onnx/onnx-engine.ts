import { ownBuffers } from "../../common/discard-buffers.js";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import { Thread } from "../../common/thread.js";
import { Feature } from "../../gen/stator/v1/model_card_pb.js";
import type { Engine, EngineListener } from "../engine.js";
import type { GrammarCompiler } from "../grammar/grammar-compiler.js";
import { type LoopConnector, ScheduledEngine } from "../scheduler/scheduled-engine.js";
import type { SchedulerLimits } from "../scheduler/scheduler.js";
import type { LoopReport } from "../scheduler/step-loop.js";
import type { OnnxEvent, OnnxMethods } from "./onnx-thread.js";
import type { RunnerOptions } from "./open-runner.js";
import { disableTelemetry } from "./runtime.js";

export const ONNX_FEATURES = [
  Feature.PENALTIES,
  Feature.LOGIT_BIAS,
  Feature.MIN_TOKENS,
  Feature.LOGPROBS,
  Feature.PROMPT_LOGPROBS,
  Feature.JSON_SCHEMA,
  Feature.TAGGED_SCHEMAS,
  Feature.TAG_LISTS,
  Feature.DELAYED_CONSTRAINT,
  Feature.REPLAY,
];

/** Loads a converted model on a thread of its own, where the scheduler and the sampler run too. */
export async function startOnnxEngine(
  { warn, ...runner }: RunnerOptions,
  limits: SchedulerLimits,
  listener: EngineListener,
  grammars?: GrammarCompiler,
): Promise<Engine> {
  disableTelemetry();
  const thread = new Thread<OnnxMethods, OnnxEvent>("engine/onnx/onnx-thread.js", {
    onEvent: (event) => (event.kind === "warning" ? warn(event.message) : onReport(event)),
  });
  let onReport: (report: LoopReport) => void;
  await thread.call("open", { runner, limits }).catch((cause) => {
    void thread.end();
    throw new StatorError(Code.FailedPrecondition, messageOf(cause), { cause });
  });
  const connect: LoopConnector = (receive) => {
    onReport = (report) => {
      if (report.kind === "closed" || report.kind === "failed") void thread.end();
      receive(report);
    };
    thread.on("error", (error: Error) => receive({ kind: "failed", error }));
    return (command) => thread.send("command", command, command.kind === "write" ? ownBuffers(command.blocks) : []);
  };
  return new ScheduledEngine(connect, runner.cache, listener, grammars);
}
