import { onAbort } from "../common/abort.js";
import { Mailbox } from "../common/mailbox.js";
import { Notifier } from "../common/notifier.js";
import { Code, StatorError } from "../common/stator-error.js";
import { type EngineLoad, idleLoad } from "../kv/cache-change.js";
import type { Engine, EngineListener, EngineOutput, EngineRequest } from "./engine.js";
import type { CacheShape } from "./model-runner.js";
import type { LoopCommand, LoopReport } from "./step-loop.js";

/** Starts a StepLoop, on this thread or another, and gives the way to send to it. */
export type LoopConnector = (onReport: (report: LoopReport) => void) => (command: LoopCommand) => void;

/** The Engine over Stator's own scheduler: turns a StepLoop's reports into a stream for each request. */
export class ScheduledEngine implements Engine {
  load: EngineLoad;
  readonly #send: (command: LoopCommand) => void;
  /** A mailbox holds at most its request's `maxTokens` outputs. */
  readonly #open = new Map<number, { outputs: Mailbox<EngineOutput>; ignoreAbort(): void }>();
  readonly #changes = new Notifier();
  #nextId = 0;
  #refusal: StatorError | undefined;
  #loopEnded = false;

  constructor(
    connect: LoopConnector,
    cache: CacheShape,
    private readonly listener: EngineListener,
  ) {
    this.load = idleLoad(cache.blockCount);
    this.#send = connect((report) => this.#receive(report));
  }

  generate(request: EngineRequest, signal: AbortSignal): AsyncIterable<EngineOutput> {
    if (this.#refusal) throw this.#refusal;
    const id = this.#nextId++;
    const open = { outputs: new Mailbox<EngineOutput>(() => this.#cancel(id)), ignoreAbort() {} };
    this.#open.set(id, open);
    this.#send({ kind: "add", id, request });
    open.ignoreAbort = onAbort(signal, () => this.#cancel(id, StatorError.from(signal.reason, Code.Canceled)));
    return open.outputs;
  }

  async close(): Promise<void> {
    this.#failAll(new StatorError(Code.Unavailable, "the engine was closed"));
    if (!this.#loopEnded) this.#send({ kind: "close" });
    await this.#changes.until(() => this.#loopEnded);
  }

  #receive(report: LoopReport): void {
    if (report.kind === "step") {
      this.load = report.load;
      this.listener.onStep(report.changes, report.load);
      for (const { id, ...output } of report.outputs) {
        this.#open.get(id)?.outputs.push(output);
        if (output.finish) this.#end(id);
      }
    } else if (!this.#loopEnded) {
      this.#loopEnded = true;
      this.#changes.notify();
      if (report.kind === "closed") return;
      const error = new StatorError(Code.Internal, `the engine failed: ${report.message}`);
      this.#failAll(error);
      this.listener.onFailure(error);
    }
  }

  #cancel(id: number, reason?: StatorError): void {
    this.#send({ kind: "cancel", id });
    this.#end(id, reason);
  }

  #end(id: number, error?: StatorError): void {
    const open = this.#open.get(id);
    this.#open.delete(id);
    open?.ignoreAbort();
    open?.outputs.close(error);
  }

  #failAll(error: StatorError): void {
    this.#refusal ??= error;
    for (const id of this.#open.keys()) this.#end(id, error);
  }
}
