import { setImmediate as nextTurn } from "node:timers/promises";
import { messageOf } from "../common/stator-error.js";
import type { CacheChange, EngineLoad } from "../kv/cache-change.js";
import type { EngineRequest } from "./engine.js";
import type { ModelRunner } from "./model-runner.js";
import { Scheduler, type SchedulerLimits, type SequenceOutput } from "./scheduler.js";

/** Commands and reports are plain data, so that they can cross a thread boundary. */
export type LoopCommand =
  { kind: "add"; id: number; request: EngineRequest } | { kind: "cancel"; id: number } | { kind: "close" };

export type LoopReport =
  | { kind: "step"; outputs: SequenceOutput[]; changes: CacheChange[]; load: EngineLoad }
  | { kind: "failed"; message: string }
  | { kind: "closed" };

/** Steps a runner for as long as there is work, and applies commands only between steps. */
export class StepLoop {
  readonly #scheduler: Scheduler;
  #inbox: LoopCommand[] = [];
  #running = false;

  constructor(
    private readonly runner: ModelRunner,
    limits: SchedulerLimits,
    private readonly report: (report: LoopReport) => void,
  ) {
    this.#scheduler = new Scheduler(runner, limits);
  }

  send(command: LoopCommand): void {
    this.#inbox.push(command);
    if (this.#running) return;
    this.#running = true;
    this.#run().catch((error) => this.report({ kind: "failed", message: messageOf(error) }));
  }

  /** After a close or a failure `#running` stays set, so the loop never starts again. */
  async #run(): Promise<void> {
    const scheduler = this.#scheduler;
    do {
      // Lets commands arrive, above all cancels, even when the runner never yields.
      await nextTurn();
      if (!this.#applyCommands()) {
        await this.runner.close();
        return this.report({ kind: "closed" });
      }
      const outputs = scheduler.idle ? [] : scheduler.commit(await this.runner.step(scheduler.plan()));
      this.report({ kind: "step", outputs, changes: scheduler.pool.takeChanges(), load: scheduler.load });
    } while (!scheduler.idle || this.#inbox.length > 0);
    this.#running = false;
  }

  /** False when told to close. */
  #applyCommands(): boolean {
    const commands = this.#inbox;
    this.#inbox = [];
    for (const command of commands) {
      if (command.kind === "close") return false;
      if (command.kind === "add") this.#scheduler.add(command.id, command.request);
      else this.#scheduler.cancel(command.id);
    }
    return true;
  }
}
