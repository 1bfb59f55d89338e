// The entry point of the thread that runs the model. A run blocks its thread, so it must not share one with RPCs.
import { parentPort } from "node:worker_threads";
import { serveCalls } from "../../common/thread.js";
import type { SchedulerLimits } from "../scheduler/scheduler.js";
import { type LoopCommand, type LoopReport, StepLoop } from "../scheduler/step-loop.js";
import { openDrafter } from "./cpu/open-cpu.js";
import { openRunner, type RunnerOptions } from "./open-runner.js";

export type OnnxEvent = LoopReport | { kind: "warning"; message: string };
export type OnnxMethods = typeof methods;

let loop: StepLoop;

function post(event: OnnxEvent): void {
  parentPort!.postMessage(event, event.kind === "reply" ? event.blocks.map(({ buffer }) => buffer) : []);
}

const methods = {
  async open({ runner, limits }: { runner: Omit<RunnerOptions, "warn">; limits: SchedulerLimits }): Promise<void> {
    const warn = (message: string): void => post({ kind: "warning", message });
    const options = { ...runner, warn };
    loop = new StepLoop(
      await openRunner(options),
      limits,
      post,
      runner.draft && (await openDrafter(runner.draft, options)),
    );
  },
  command: (command: LoopCommand): void => loop.send(command),
};

await serveCalls(methods);
