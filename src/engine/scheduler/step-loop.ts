import { setImmediate as nextTurn } from "node:timers/promises";
import { discardBuffers } from "../../common/discard-buffers.js";
import { MovingRatio } from "../../common/moving-ratio.js";
import { messageOf } from "../../common/stator-error.js";
import type { CacheChange, EngineLoad } from "../../kv/cache-change.js";
import type { EngineRequest, EngineWork } from "../engine.js";
import type { CompiledGrammar } from "../grammar/grammar-compiler.js";
import { GrammarMatchers } from "../grammar/grammar-matchers.js";
import type { BlockCopier, BlockWrite, Chunk, ModelRunner, StepResult } from "../model-runner.js";
import { Steering } from "../sampling/steering.js";
import type { Drafter } from "../speculation/drafter.js";
import { Speculator } from "../speculation/speculator.js";
import { Scheduler, type SchedulerLimits, type SequenceOutput } from "./scheduler.js";

/** A busy engine answers one read of blocks per step, so a read must cover more than a step computes. */
const BUSY_READ_BYTES = 32 * 1024 * 1024;
/** An idle one answers at once, and small reads start the sending sooner and reuse the same memory. */
const IDLE_READ_BYTES = 2 * 1024 * 1024;

/** Commands and reports are plain data, so that they can cross a thread boundary. */
export type LoopCommand =
  | { kind: "add"; id: number; request: EngineRequest; grammar?: CompiledGrammar | undefined }
  | { kind: "cancel"; id: number; isMoving: boolean }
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
  | { kind: "failed"; error: unknown }
  | { kind: "closed" };

interface StartedStep {
  prefillTokens: number;
  startedAt: number;
  finish(): StepResult[] | Promise<StepResult[]>;
}

/** Steps a runner for as long as there is work, and applies commands only between steps. */
export class StepLoop {
  readonly #scheduler: Scheduler;
  readonly #blocks: BlockCopier;
  readonly #prefillMsPerToken = new MovingRatio();
  readonly #matchers = new GrammarMatchers();
  #inbox: LoopCommand[] = [];
  #running = false;
  /** A step that was launched before the last one ended. */
  #ahead: StartedStep | undefined;

  constructor(
    private readonly runner: ModelRunner,
    limits: SchedulerLimits,
    private readonly report: (report: LoopReport) => void,
    private readonly drafter?: Drafter,
  ) {
    this.#scheduler = new Scheduler(runner, limits, drafter && new Speculator(drafter));
    this.#blocks = runner.blocks;
  }

  send(command: LoopCommand): void {
    this.#inbox.push(command);
    if (this.#running) return;
    this.#running = true;
    this.#run().catch((error) => this.report({ kind: "failed", error }));
  }

  /** After a close or a failure `#running` stays set, so the loop never starts again. */
  async #run(): Promise<void> {
    const scheduler = this.#scheduler;
    do {
      // Lets commands arrive, above all cancels, even when the runner never yields.
      await nextTurn();
      const outputs: SequenceOutput[] = [];
      for (const command of this.#ahead ? [] : this.#inbox.splice(0)) {
        if (command.kind === "close") return this.#close();
        if (command.kind === "read") this.report(await this.#read(command.id, command.from));
        else if (command.kind === "write") this.report(await this.#write(command.id, command.from, command.blocks));
        else if (command.kind !== "add") this.#apply(command);
        else if (command.request.controls) outputs.push(...(await this.#addSteered(command)));
        else scheduler.add(command.id, command.request);
      }
      if (!scheduler.idle || this.#ahead) outputs.push(...(await this.#step()));
      const { load, computedPromptTokens, preemptions, pauses } = scheduler;
      const work = { computedPromptTokens, preemptions, pauses, prefillMsPerToken: this.#prefillMsPerToken.value ?? 0 };
      this.report({ kind: "step", outputs, changes: scheduler.pool.takeChanges(), load, work });
    } while (!scheduler.idle || this.#ahead || this.#inbox.length > 0);
    this.#running = false;
  }

  async #close(): Promise<void> {
    this.drafter?.close?.();
    await this.runner.close();
    this.report({ kind: "closed" });
  }

  async #step(): Promise<SequenceOutput[]> {
    const scheduler = this.#scheduler;
    const { prefillTokens, startedAt, finish } = this.#ahead ?? this.#start(scheduler.plan());
    // With the next step queued, the device does not wait while this one's tokens are committed and sent.
    const next = this.runner.launch && this.#inbox.length === 0 ? scheduler.planAhead() : undefined;
    this.#ahead = next && this.#start(next);
    const sampled = await finish();
    const ms = performance.now() - startedAt;
    if (prefillTokens > 0) this.#prefillMsPerToken.add(ms, prefillTokens);
    return scheduler.commit(sampled, ms);
  }

  #start(chunks: readonly Chunk[]): StartedStep {
    const prefillTokens = chunks.reduce(
      (sum, { tokens, drafted }) => sum + (tokens.length > 1 && !drafted ? tokens.length : 0),
      0,
    );
    const startedAt = performance.now();
    return { prefillTokens, startedAt, finish: this.runner.launch?.(chunks) ?? (() => this.runner.step(chunks)) };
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

  #apply(command: Extract<LoopCommand, { kind: "cancel" | "hold" | "release" }>): void {
    const scheduler = this.#scheduler;
    if (command.kind === "cancel") scheduler.cancel(command.id, command.isMoving);
    else if (command.kind === "hold") scheduler.holds.add(command.id, command.hashes);
    else scheduler.holds.release(command.id);
  }

  async #read(id: number, from: number): Promise<BlockReply> {
    const slots = this.#scheduler.holds.grow(id);
    const most = Math.ceil((this.#scheduler.idle ? IDLE_READ_BYTES : BUSY_READ_BYTES) / this.#blocks.blockBytes);
    return { kind: "reply", held: slots.length, blocks: await this.#blocks.read(slots.slice(from, from + most)) };
  }

  async #write(id: number, from: number, blocks: readonly Uint8Array[]): Promise<BlockReply> {
    const placed: BlockWrite[] = [];
    for (const [offset, bytes] of blocks.entries()) {
      if (bytes.length !== this.#blocks.blockBytes) break;
      if (!this.#scheduler.insertBlock(id, from + offset, (slot, copy) => placed.push({ slot, bytes, copy }))) break;
    }
    // The slots are published already, but nothing reads them before this command ends.
    await this.#blocks.write(placed);
    discardBuffers(blocks);
    return { kind: "reply", held: this.#scheduler.holds.grow(id).length, blocks: [] };
  }
}
