import { setImmediate as nextTurn } from "node:timers/promises";
import { discardBuffers } from "../common/discard-buffers.js";
import { MovingRatio } from "../common/moving-ratio.js";
import { messageOf } from "../common/stator-error.js";
import type { CacheChange, EngineLoad } from "../kv/cache-change.js";
import type { EngineRequest, EngineWork } from "./engine.js";
import type { CompiledGrammar } from "./grammar/grammar-compiler.js";
import { GrammarMatchers } from "./grammar/grammar-matchers.js";
import type { ModelRunner } from "./model-runner.js";
import { Scheduler, type SchedulerLimits, type SequenceOutput } from "./scheduler.js";
import { Steering } from "./steering.js";

/** A busy engine answers one read a step, so a read must cover more than a step computes. */
const BUSY_READ_BYTES = 32 * 1024 * 1024;
/** An idle one answers at once, and small reads start the sending sooner and reuse the same memory. */
const IDLE_READ_BYTES = 2 * 1024 * 1024;

/** Commands and reports are plain data, so that they can cross a thread boundary. */
export type LoopCommand =
  | { kind: "add"; id: number; request: EngineRequest; grammar?: CompiledGrammar | undefined }
  | { kind: "cancel"; id: number }
  | { kind: "hold"; id: number; hashes: readonly bigint[] }
  | { kind: "release"; id: number }
  | BlockCommand
  | { kind: "close" };

/** Each gets one BlockReply, in order. */
export type BlockCommand =
  | { kind: "read"; id: number; from: number }
  | { kind: "write"; id: number; from: number; blocks: readonly Uint8Array[] };

export interface BlockReply {
  kind: "reply";
  /** How many blocks the hold has now. */
  held: number;
  blocks: Uint8Array<ArrayBuffer>[];
}

export type LoopReport =
  | { kind: "step"; outputs: SequenceOutput[]; changes: CacheChange[]; load: EngineLoad; work: EngineWork }
  | BlockReply
  | { kind: "failed"; message: string }
  | { kind: "closed" };

/** Steps a runner for as long as there is work, and applies commands only between steps. */
export class StepLoop {
  readonly #scheduler: Scheduler;
  readonly #prefillMsPerToken = new MovingRatio();
  readonly #matchers = new GrammarMatchers();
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
      const outputs: SequenceOutput[] = [];
      for (const command of this.#inbox.splice(0)) {
        if (command.kind === "close") return this.runner.close().then(() => this.report({ kind: "closed" }));
        if (command.kind !== "add") this.#apply(command);
        else if (command.request.controls) outputs.push(...(await this.#addSteered(command)));
        else scheduler.add(command.id, command.request);
      }
      if (!scheduler.idle) outputs.push(...(await this.#step()));
      const { load, computedPromptTokens, preemptions } = scheduler;
      const work = { computedPromptTokens, preemptions, prefillMsPerToken: this.#prefillMsPerToken.value ?? 0 };
      this.report({ kind: "step", outputs, changes: scheduler.pool.takeChanges(), load, work });
    } while (!scheduler.idle || this.#inbox.length > 0);
    this.#running = false;
  }

  async #step(): Promise<SequenceOutput[]> {
    const chunks = this.#scheduler.plan();
    const startedAt = performance.now();
    const sampled = await this.runner.step(chunks);
    const prefillTokens = chunks.reduce((sum, { tokens }) => sum + (tokens.length > 1 ? tokens.length : 0), 0);
    if (prefillTokens > 0) this.#prefillMsPerToken.add(performance.now() - startedAt, prefillTokens);
    return this.#scheduler.commit(sampled);
  }

  /** Gives the request's last output if it cannot begin. */
  async #addSteered({ id, request, grammar }: Extract<LoopCommand, { kind: "add" }>): Promise<SequenceOutput[]> {
    try {
      const steering = new Steering(request, request.controls!, grammar && (await this.#matchers.open(grammar)));
      if (steering.failure) {
        steering.close();
        return [{ id, tokens: [], failure: steering.failure }];
      }
      this.#scheduler.add(id, request, steering);
      return [];
    } catch (error) {
      return [{ id, tokens: [], failure: messageOf(error) }];
    }
  }

  #apply(command: Exclude<LoopCommand, { kind: "add" | "close" }>): void {
    const scheduler = this.#scheduler;
    const { kind, id } = command;
    if (kind === "cancel") scheduler.cancel(id);
    else if (kind === "hold") scheduler.holds.add(id, command.hashes);
    else if (kind === "release") scheduler.holds.release(id);
    else this.report(kind === "read" ? this.#read(id, command.from) : this.#write(id, command.from, command.blocks));
  }

  #read(id: number, from: number): BlockReply {
    const slots = this.#scheduler.holds.grow(id);
    const most = Math.ceil((this.#scheduler.idle ? IDLE_READ_BYTES : BUSY_READ_BYTES) / this.runner.block(0).length);
    return {
      kind: "reply",
      held: slots.length,
      blocks: slots.slice(from, from + most).map((slot) => this.runner.block(slot).slice()),
    };
  }

  #write(id: number, from: number, blocks: readonly Uint8Array[]): BlockReply {
    const { runner } = this;
    for (const [offset, bytes] of blocks.entries()) {
      if (bytes.length !== runner.block(0).length) break;
      if (!this.#scheduler.insertBlock(id, from + offset, (slot) => runner.block(slot).set(bytes))) break;
    }
    discardBuffers(blocks);
    return { kind: "reply", held: this.#scheduler.holds.grow(id).length, blocks: [] };
  }
}
