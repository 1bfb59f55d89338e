// The entry point of the thread that runs the model. A run blocks its thread, so it must not share one with RPCs.
import { parentPort, workerData } from "node:worker_threads";
import { messageOf } from "../../common/stator-error.js";
import { type LoopCommand, StepLoop } from "../scheduler/step-loop.js";
import type { ThreadMessage, ThreadSetup } from "./onnx-engine.js";
import { openRunner } from "./open-runner.js";

const port = parentPort!;
const { runner: runnerOptions, limits } = workerData as ThreadSetup;

function post(message: ThreadMessage): void {
  port.postMessage(message, message.kind === "reply" ? message.blocks.map(({ buffer }) => buffer) : []);
  // The thread ends by running out of work, since terminating it during a run would abort the process.
  if (message.kind === "closed" || message.kind === "failed") port.close();
}

try {
  const runner = await openRunner({ ...runnerOptions, warn: (message) => post({ kind: "warning", message }) });
  const loop = new StepLoop(runner, limits, post);
  port.on("message", (command: LoopCommand) => loop.send(command));
  post({ kind: "ready" });
} catch (error) {
  post({ kind: "failed", message: messageOf(error) });
}
