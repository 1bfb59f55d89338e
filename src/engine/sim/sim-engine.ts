import type { Engine, EngineListener } from "../engine.js";
import { type LoopConnector, ScheduledEngine } from "../scheduler/scheduled-engine.js";
import type { SchedulerLimits } from "../scheduler/scheduler.js";
import { StepLoop } from "../scheduler/step-loop.js";
import { type SimOptions, SimRunner } from "./sim-runner.js";

/** It computes next to nothing, so it shares the caller's thread and one process can hold hundreds. */
export function startSimEngine(options: SimOptions, limits: SchedulerLimits, listener: EngineListener): Engine {
  const connect: LoopConnector = (onReport) => {
    const loop = new StepLoop(new SimRunner(options), limits, onReport);
    return (command) => loop.send(command);
  };
  return new ScheduledEngine(connect, options.cache, listener);
}
