import { shareBudget } from "../../../src/engine/scheduler/prefill-budget.js";
import type { SimTiming } from "../../../src/engine/sim/sim-runner.js";
import type { WorkerReport } from "../../../src/planner/sizing/observation.js";
import type { Arrival } from "./workloads.js";

export interface SimEngine {
  timing: SimTiming;
  slots: number;
  chunkTokens: number;
  cacheTokens: number;
}

export interface Job extends Arrival {
  /** Of its prompt. */
  remaining: number;
  inStep: number;
  isAdmitted: boolean;
  firstTokenAtMs: number;
  lastStep: number;
  /** Where it decodes, if its prompt is computed elsewhere. */
  decoder?: SimWorker;
}

export interface JobListener {
  onPrefilled(job: Job): void;
  onFirstToken(job: Job): void;
  onEnd(job: Job, atMs: number): void;
}

/**
 * The scheduler's steps without its tokens and blocks, so that a day takes a second: a token for each decoding request
 * and a chunk of the shortest prompts, within the slots and the cache. A request reserves its whole length.
 */
export class SimWorker {
  /** They have no first token yet. Oldest first. */
  prompts: Job[] = [];
  /** Requests whose prompts a prefill worker has. */
  expected = 0;
  /** The lengths of all its requests. */
  bookedTokens = 0;
  /** The next to end is last. */
  readonly #decoding: Job[] = [];
  readonly #totals = { prompts: 0, promptBusyMs: 0, interTokens: 0, interTokenMs: 0 };
  #running = 0;
  #reservedTokens = 0;
  #contextTokens = 0;
  #step = 0;
  #stepMs = 0;
  #stepEndsAtMs = Infinity;
  #busySinceMs = 0;

  constructor(
    readonly id: string,
    readonly readyAtMs: number,
    private readonly engine: SimEngine,
    private readonly listener: JobListener,
  ) {}

  get requests(): number {
    return this.prompts.length + this.#decoding.length + this.expected;
  }

  report(nowMs: number): WorkerReport {
    this.#countBusy(nowMs);
    const [running, { slots, cacheTokens }] = [this.#running, this.engine];
    const waiting = this.requests - this.expected - running;
    const cacheUse = this.#reservedTokens / cacheTokens;
    return { id: this.id, running, waiting, slots, cacheUse, totals: { ...this.#totals } };
  }

  add(job: Job, nowMs: number): void {
    this.#countBusy(nowMs);
    this.prompts.push(job);
    if (this.#stepEndsAtMs === Infinity) this.#plan(nowMs);
  }

  advance(toMs: number): void {
    while (this.#stepEndsAtMs <= toMs) {
      this.#commit(this.#stepEndsAtMs);
      this.#plan(this.#stepEndsAtMs);
    }
  }

  #countBusy(nowMs: number): void {
    if (this.prompts.some(({ decoder }) => decoder !== this)) this.#totals.promptBusyMs += nowMs - this.#busySinceMs;
    this.#busySinceMs = nowMs;
  }

  #plan(nowMs: number): void {
    const { timing, chunkTokens } = this.engine;
    let tokens = 0;
    if (this.prompts.length > 0) {
      shareBudget(this.prompts, chunkTokens, ({ remaining }) => remaining, this.#take);
      for (const { inStep } of this.prompts) tokens += inStep;
    }
    const decodeMs = this.#decoding.length * timing.decodeSequenceMs + this.#contextTokens * timing.contextTokenMs;
    this.#stepMs = timing.stepMs + tokens * timing.prefillTokenMs + decodeMs;
    this.#stepEndsAtMs = this.#running > 0 ? nowMs + this.#stepMs : Infinity;
  }

  readonly #take = (job: Job, most: number): number => {
    if (this.#admit(job)) job.inStep = Math.min(job.remaining, most);
    return job.inStep;
  };

  #admit(job: Job): boolean {
    if (job.isAdmitted) return true;
    const reserved = this.#reservedTokens + job.promptTokens + job.outputTokens;
    if (this.#running >= this.engine.slots || (this.#running > 0 && reserved > this.engine.cacheTokens)) return false;
    this.#running++;
    this.#reservedTokens = reserved;
    job.isAdmitted = true;
    return true;
  }

  #commit(nowMs: number): void {
    const decoding = this.#decoding;
    this.#step++;
    this.#totals.interTokens += decoding.length;
    this.#totals.interTokenMs += decoding.length * this.#stepMs;
    this.#contextTokens += decoding.length;
    if (this.prompts.length > 0) {
      this.#countBusy(nowMs);
      this.prompts = this.prompts.filter((job) => {
        job.remaining -= job.inStep;
        job.inStep = 0;
        if (job.remaining === 0) this.#endPrompt(job, nowMs);
        return job.remaining > 0;
      });
    }
    while (decoding.length > 0 && decoding[decoding.length - 1]!.lastStep <= this.#step) {
      const job = decoding.pop()!;
      this.#contextTokens -= job.promptTokens + job.outputTokens - 1;
      this.#release(job);
      this.listener.onEnd(job, nowMs);
    }
  }

  #endPrompt(job: Job, nowMs: number): void {
    this.#totals.prompts++;
    if (job.decoder && job.decoder !== this) {
      this.#release(job);
      this.listener.onPrefilled(job);
      return;
    }
    job.firstTokenAtMs = nowMs;
    job.lastStep = this.#step + job.outputTokens - 1;
    this.#contextTokens += job.promptTokens;
    this.#decoding.splice(this.#decoding.findLastIndex(({ lastStep }) => lastStep >= job.lastStep) + 1, 0, job);
    this.listener.onFirstToken(job);
  }

  #release(job: Job): void {
    this.#running--;
    this.#reservedTokens -= job.promptTokens + job.outputTokens;
    this.bookedTokens -= job.promptTokens;
    job.isAdmitted = false;
  }
}
