import { sumBy } from "../../common/sum-by.js";
import type { ModelRunner } from "../model-runner.js";
import type { Speculator } from "../speculation/speculator.js";
import { BlockHolds } from "./block-holds.js";
import { BlockPool } from "./block-pool.js";
import { leastUrgent } from "./preemption.js";
import { insertByArrival, type Sequence } from "./sequence.js";

export type BatchRunner = Pick<ModelRunner, "cache" | "fits" | "discard" | "release">;

/** Which sequences run and which wait. It admits and pauses them by the room in the cache, and gives them their blocks. */
export class Batch {
  readonly pool: BlockPool;
  readonly holds: BlockHolds;
  readonly blockSize: number;
  /** Both are oldest first. */
  readonly waiting: Sequence[] = [];
  readonly running: Sequence[] = [];
  /** How often a sequence was put back for lack of blocks. */
  preemptions = 0;
  /** How often one was put back to let another run. */
  pauses = 0;

  constructor(
    private readonly runner: BatchRunner,
    readonly maxSequences: number,
    private readonly speculator?: Speculator,
  ) {
    this.pool = new BlockPool(runner.cache.blockCount, runner.cache.pageBlocks, (slot) => runner.discard?.(slot));
    this.holds = new BlockHolds(this.pool);
    this.blockSize = runner.cache.blockSize;
  }

  /** The slots of its prefix that are cached. The last token is always computed, since its logits give the next one. */
  reusableSlots({ hashes, tokens, steering, request }: Sequence): number[] {
    if (steering?.scoresPrompt) return [];
    const slots = this.pool.match(hashes, Math.floor((tokens.length - 1) / this.blockSize));
    // The last token of an exact request's prompt must not be left to be computed alone.
    if (slots.length * this.blockSize + 1 === request.answerStart) slots.pop();
    return slots;
  }

  /** Starts a waiting sequence, if the cache has room. */
  admit(sequence: Sequence, reusable: number[]): boolean {
    let reused = reusable;
    const needed = this.pool.pagesNeeded(reused, Math.ceil(sequence.tokens.length / this.blockSize));
    // Keep a spare page for each running sequence, or the new one would be preempted as soon as they grow.
    if (needed + this.running.length > this.pool.available) {
      if (this.running.length > 0) return false;
      // With nothing running, only transfers can be holding the blocks.
      this.holds.loosenAll();
      // A page that only they held is freed if another has the same blocks.
      reused = this.reusableSlots(sequence);
    }
    if (!this.#runnerFits([...this.running, sequence], this.running.length)) return false;

    for (const slot of reused) this.pool.hold(slot);
    sequence.slots = reused;
    sequence.computed = reused.length * this.blockSize;
    if (!sequence.preempted) sequence.cachedTokens = sequence.computed;
    sequence.copy = this.pool.makeExtensible(sequence.slots);
    this.#allocate(sequence);
    this.waiting.splice(this.waiting.indexOf(sequence), 1);
    insertByArrival(this.running, sequence);
    return true;
  }

  /** Whether the cache would have room for a sequence if `others` were paused. */
  wouldFitWithout({ tokens }: Sequence, reused: number[], others: readonly Sequence[]): boolean {
    const leaving = new Set(others);
    const staying = this.running.filter((sequence) => !leaving.has(sequence));
    const kept = new Set([...reused, ...staying.flatMap(({ slots }) => slots)]);
    const freed = new Set(others.flatMap(({ slots }) => slots.filter((slot) => !kept.has(slot))));
    const needed = this.pool.pagesNeeded(reused, Math.ceil(tokens.length / this.blockSize));
    return staying.length === 0 || needed + staying.length <= this.pool.available + freed.size / this.pool.pageBlocks;
  }

  /** Gives each running sequence room for its newest token, preempting others if it must. */
  makeRoomToGrow(): void {
    const missing = (): number => this.#missingPages(this.running);
    if (missing() > this.pool.available) this.holds.loosenAll();
    while (this.running.length > 1 && (missing() > this.pool.available || !this.#runnerFits(this.running))) {
      this.#putBack(leastUrgent(this.running));
      this.preemptions++;
    }
    for (const sequence of this.running) this.#allocate(sequence);
  }

  /** Gives each of them room for one more token, or changes nothing. */
  reserveNextTokens(sequences: readonly Sequence[]): boolean {
    if (this.#missingPages(sequences, 1) > this.pool.available) return false;
    for (const sequence of sequences) this.#allocate(sequence, 1);
    return true;
  }

  /** Gives it room for a draft of `length` tokens, or changes nothing. */
  reserveDraft(sequence: Sequence, length: number): boolean {
    const missing = this.#missingPages([sequence], length);
    if (missing > this.pool.available || !this.#runnerFits(this.running, missing)) return false;
    this.#allocate(sequence, length);
    return true;
  }

  makeRoomForCopies(): void {
    const slots = this.running.flatMap((sequence) => sequence.slots);
    this.pool.keepFree(slots.length - new Set(slots).size);
  }

  pause(sequence: Sequence): void {
    this.#putBack(sequence);
    this.pauses++;
  }

  /** Takes a running sequence out, and releases its blocks. */
  remove(sequence: Sequence): void {
    this.running.splice(this.running.indexOf(sequence), 1);
    this.pool.release(sequence.slots);
    this.runner.release(sequence.id);
    this.speculator?.release(sequence.id);
    sequence.slots = [];
  }

  /** Its full blocks stay cached until their room is needed, so it usually goes on at little cost. */
  #putBack(sequence: Sequence): void {
    this.remove(sequence);
    sequence.preempted = true;
    insertByArrival(this.waiting, sequence);
  }

  #runnerFits(sequences: readonly Sequence[], moreBlocks = 0): boolean {
    const blocksOf = ({ tokens, slots }: Sequence): number =>
      Math.max(slots.length, Math.ceil(tokens.length / this.blockSize));
    return this.runner.fits(sequences.length, sumBy(sequences, blocksOf) + moreBlocks);
  }

  /** For their tokens, and `more` each. */
  #missingPages(sequences: readonly Sequence[], more = 0): number {
    const { pageBlocks } = this.pool;
    let pages = 0;
    for (const { tokens, slots } of sequences) {
      const needed = Math.ceil((tokens.length + more) / this.blockSize / pageBlocks);
      // A draft that was wrong may have left it more than it needs.
      pages += Math.max(0, needed - Math.ceil(slots.length / pageBlocks));
    }
    return pages;
  }

  #allocate({ tokens, slots }: Sequence, more = 0): void {
    while (slots.length * this.blockSize < tokens.length + more) this.pool.extend(slots);
  }
}
