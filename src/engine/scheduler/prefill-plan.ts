import { groupBy } from "../../common/group-by.js";
import type { FairShares } from "../../request/fair-shares.js";
import type { Flow } from "../../request/flow.js";
import { pausableFor } from "./preemption.js";
import { shareBudget } from "./prefill-budget.js";
import { chunkLength, isRunning, remainingOf, type Sequence } from "./sequence.js";

/** A sequence that is given its turn ahead of a higher priority makes this many tokens before that can pause it. */
const LEAST_RUN_TOKENS = 256;
const MOST_PASSES = 64;

/** What planning needs of a scheduler. Both lists are oldest first, and change as sequences are admitted and paused. */
export interface Admitter {
  readonly waiting: readonly Sequence[];
  readonly running: readonly Sequence[];
  readonly maxSequences: number;
  readonly blockSize: number;
  /** The slots of its prefix that are cached. */
  reusableSlots(sequence: Sequence): number[];
  /** Starts it if the cache has room, or else changes nothing. */
  admit(sequence: Sequence, reused: number[]): boolean;
  /** Whether the cache would have room for it without these. */
  wouldFitWithout(sequence: Sequence, reused: number[], others: readonly Sequence[]): boolean;
  pause(sequence: Sequence): void;
}

/** Divides one step's prompt tokens: among flows in fair order, and within each by `shareBudget`. */
export class PrefillPlan {
  /** Each prompt's count of tokens. A request is admitted only when it gets some. */
  readonly counts = new Map<Sequence, number>();
  /** The oldest waiting sequence of each flow that has been planned so far. */
  readonly #heads: Sequence[] = [];
  #shortestRefused = Infinity;

  constructor(
    private readonly scheduler: Admitter,
    private readonly shares: FairShares,
    budget: number,
  ) {
    const all = scheduler.running.filter((sequence) => remainingOf(sequence) > 1).concat(scheduler.waiting);
    all.sort((a, b) => a.arrival - b.arrival);
    const byFlow = [...groupBy(all, ({ flow }) => flow.id).values()];
    const flows = shares.order(byFlow.map((prompts) => ({ flow: prompts[0]!.flow, prompts })));
    let left = budget;
    let hasLightFlow = false;
    for (const { flow, prompts } of flows) {
      if (left <= 0) break;
      const wanted = prompts.reduce((sum, prompt) => sum + remainingOf(prompt), 0);
      // To fill the step from a backlog would only delay a first token that is about to come.
      if (hasLightFlow && wanted > left) continue;
      left -= this.#planFlow(flow, prompts, left);
      hasLightFlow ||= prompts.every((prompt) => this.counts.get(prompt) === remainingOf(prompt));
    }
  }

  /** Gives how many tokens it took. */
  #planFlow(flow: Flow, prompts: readonly Sequence[], budget: number): number {
    const head = prompts.find((prompt) => !isRunning(prompt));
    if (head) this.#heads.push(head);
    this.#shortestRefused = Infinity;
    shareBudget(prompts, budget, remainingOf, (sequence, most) => {
      if (!isRunning(sequence) && !this.#admit(sequence, flow)) return 0;
      this.counts.set(sequence, chunkLength(sequence, most));
      return this.counts.get(sequence)!;
    });
    return prompts.reduce((sum, prompt) => sum + (this.counts.get(prompt) ?? 0), 0);
  }

  #admit(sequence: Sequence, flow: Flow): boolean {
    const { scheduler } = this;
    const isHead = sequence === this.#heads.at(-1);
    if (!isHead && sequence.tokens.length >= this.#shortestRefused) return false;
    const hasSlot = (): boolean => scheduler.running.length < scheduler.maxSequences;
    const pausable = (): Sequence[] =>
      pausableFor(sequence, scheduler.running, this.shares).filter((other) => !this.counts.has(other));
    if (!hasSlot() && pausable().length === 0) {
      this.#shortestRefused = 0;
      // The next free slot will be its own anyway, so it need not hold back those who can pause another.
      if (isHead) this.#heads.pop();
      return false;
    }
    if (!this.#mayPass(sequence)) return false;
    const reused = scheduler.reusableSlots(sequence);
    if (this.#awaitsBlock(sequence, reused.length)) return false;
    if (!(hasSlot() && scheduler.admit(sequence, reused)) && !this.#admitByPausing(sequence, reused, pausable())) {
      this.#shortestRefused = Math.min(this.#shortestRefused, sequence.tokens.length);
      return false;
    }
    for (const head of this.#passedBy(sequence)) head.passes++;
    if (scheduler.waiting.some((other) => other.flow.priority < flow.priority))
      sequence.unpausedUntil = sequence.tokens.length + LEAST_RUN_TOKENS;
    return true;
  }

  #admitByPausing(sequence: Sequence, reused: number[], pausable: readonly Sequence[]): boolean {
    const { scheduler } = this;
    if (pausable.length === 0 || !scheduler.wouldFitWithout(sequence, reused, pausable)) return false;
    for (const other of pausable) {
      scheduler.pause(other);
      if (scheduler.admit(sequence, scheduler.reusableSlots(sequence))) return true;
    }
    return false;
  }

  /**
   * Others pass a flow's first in line only while something older still runs, so that it cannot starve. A higher
   * priority also passes it a number of times, since room for it may be long in coming.
   */
  #mayPass(sequence: Sequence): boolean {
    const oldest = this.scheduler.running[0]?.arrival ?? Infinity;
    return this.#passedBy(sequence).every(
      (head) => oldest < head.arrival || (sequence.flow.priority < head.flow.priority && head.passes < MOST_PASSES),
    );
  }

  #passedBy(sequence: Sequence): Sequence[] {
    return this.#heads.filter((head) => head !== sequence && !isRunning(head));
  }

  /** Requests with one prefix wait for the first to cache it. */
  #awaitsBlock({ hashes, tokens }: Sequence, block: number): boolean {
    const end = (block + 1) * this.scheduler.blockSize;
    return (
      end < tokens.length &&
      [...this.counts.keys()].some((other) => other.computed < end && other.hashes[block] === hashes[block])
    );
  }
}
