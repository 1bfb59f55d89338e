import { onAbort } from "../../common/abort.js";
import { Mailbox } from "../../common/mailbox.js";
import { Notifier } from "../../common/notifier.js";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import type { Constraint } from "../../gen/stator/v1/generate_pb.js";
import { type EngineLoad, idleLoad } from "../../kv/cache-change.js";
import type { BlockHold, Engine, EngineListener, EngineOutput, EngineRequest, EngineWork } from "../engine.js";
import type { CompiledGrammar, GrammarCompiler } from "../grammar/grammar-compiler.js";
import type { CacheShape } from "../model-runner.js";
import type { BlockCommand, BlockReply, LoopCommand, LoopReport } from "./step-loop.js";

const NOTHING_HELD: BlockReply = { kind: "reply", held: 0, blocks: [] };

/** Starts a StepLoop, on this thread or another, and gives the way to send to it. */
export type LoopConnector = (onReport: (report: LoopReport) => void) => (command: LoopCommand) => void;

/** The Engine over Stator's own scheduler: turns a StepLoop's reports into a stream for each request. */
export class ScheduledEngine implements Engine {
  load: EngineLoad;
  work: EngineWork = { computedPromptTokens: 0, preemptions: 0, prefillMsPerToken: 0 };
  readonly #send: (command: LoopCommand) => void;
  /** A mailbox holds at most its request's `maxTokens` outputs. */
  readonly #open = new Map<number, { outputs: Mailbox<EngineOutput>; ignoreAbort(): void }>();
  /** Oldest first. */
  readonly #awaitingReply: ((reply: BlockReply) => void)[] = [];
  readonly #changes = new Notifier();
  #nextId = 0;
  #refusal: StatorError | undefined;
  #loopEnded = false;

  constructor(
    connect: LoopConnector,
    cache: CacheShape,
    private readonly listener: EngineListener,
    /** For a runner that has logits to constrain. */
    private readonly grammars?: GrammarCompiler,
  ) {
    this.load = idleLoad(cache.blockCount);
    this.#send = connect((report) => this.#receive(report));
  }

  generate(request: EngineRequest, signal: AbortSignal): AsyncIterable<EngineOutput> {
    const constraint = request.controls?.constraint;
    return constraint ? this.#compileAndAdd(request, constraint, signal) : this.#add(request, undefined, signal);
  }

  async *#compileAndAdd(
    request: EngineRequest,
    { form }: Constraint,
    signal: AbortSignal,
  ): AsyncGenerator<EngineOutput> {
    if (this.#refusal) throw this.#refusal;
    yield* this.#add(request, await this.grammars!.compile(form, signal), signal);
  }

  #add(request: EngineRequest, grammar: CompiledGrammar | undefined, signal: AbortSignal): AsyncIterable<EngineOutput> {
    if (this.#refusal) throw this.#refusal;
    const id = this.#nextId++;
    const open = { outputs: new Mailbox<EngineOutput>(() => this.#cancel(id)), ignoreAbort() {} };
    this.#open.set(id, open);
    this.#send({ kind: "add", id, request, grammar });
    open.ignoreAbort = onAbort(signal, () => this.#cancel(id, StatorError.from(signal.reason, Code.Canceled)));
    return open.outputs;
  }

  hold(hashes: readonly bigint[]): BlockHold {
    const id = this.#nextId++;
    if (!this.#refusal) this.#send({ kind: "hold", id, hashes });
    return {
      count: async () => (await this.#ask({ kind: "read", id, from: hashes.length })).held,
      read: async (from) => (await this.#ask({ kind: "read", id, from })).blocks,
      write: async (from, blocks) =>
        (await this.#ask({ kind: "write", id, from, blocks })).held >= from + blocks.length,
      release: () => {
        if (!this.#refusal) this.#send({ kind: "release", id });
      },
    };
  }

  async close(): Promise<void> {
    this.#failAll(new StatorError(Code.Unavailable, "the engine was closed"));
    if (!this.#loopEnded) this.#send({ kind: "close" });
    await Promise.all([this.#changes.until(() => this.#loopEnded), this.grammars?.close()]);
  }

  #ask(command: BlockCommand): Promise<BlockReply> {
    if (this.#refusal) return Promise.resolve(NOTHING_HELD);
    this.#send(command);
    return new Promise((resolve) => this.#awaitingReply.push(resolve));
  }

  #receive(report: LoopReport): void {
    if (report.kind === "step") {
      this.load = report.load;
      this.work = report.work;
      this.listener.onStep(report.changes, report.load);
      for (const { id, failure, brokenLogits, ...output } of report.outputs) {
        if (failure) this.#end(id, unmetConstraint(failure));
        else if (brokenLogits) this.#end(id, unusableLogits(brokenLogits));
        else this.#open.get(id)?.outputs.push(output);
        if (output.finish) this.#end(id);
      }
    } else if (report.kind === "reply") {
      this.#awaitingReply.shift()?.(report);
    } else if (!this.#loopEnded) {
      this.#loopEnded = true;
      this.#changes.notify();
      if (report.kind === "closed") return;
      const error = new StatorError(Code.Internal, `the engine failed: ${messageOf(report.error)}`, {
        cause: report.error,
      });
      this.#failAll(error);
      this.listener.onFailure(error);
    }
  }

  #cancel(id: number, reason?: StatorError): void {
    // A draining worker gives its requests up as UNAVAILABLE.
    this.#send({ kind: "cancel", id, isMoving: reason?.code === Code.Unavailable });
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
    for (const resolve of this.#awaitingReply.splice(0)) resolve(NOTHING_HELD);
    for (const id of this.#open.keys()) this.#end(id, error);
  }
}

function unmetConstraint(cause: string): StatorError {
  return new StatorError(Code.InvalidArgument, `the constraint cannot be met: ${cause}`, { field: "constraint" });
}

/** Not INTERNAL, for which a gateway would try other workers. They would compute the same logits. */
function unusableLogits(cause: Error): StatorError {
  return new StatorError(Code.DataLoss, cause.message, { cause });
}
