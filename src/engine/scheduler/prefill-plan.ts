import { groupBy } from "../../common/group-by.js";
import { sumBy } from "../../common/sum-by.js";
import type { FairShares } from "../../request/fair-shares.js";
import type { Flow } from "../../request/flow.js";
import type { Batch } from "./batch.js";
import { pausableFor } from "./preemption.js";
import { shareBudget } from "./prefill-budget.js";
import { chunkLength, isRunning, remainingOf, type Sequence } from "./sequence.js";

/** A sequence that is given its turn ahead of a higher priority makes this many tokens before that can pause it. */
const LEAST_RUN_TOKENS = 256;
const MOST_PASSES = 64;

/** Divides one step's prompt tokens: among flows in fair order, and within each by `shareBudget`. */
export class PrefillPlan {
  /** Each prompt's count of tokens. A request is admitted only when it gets some. */
  readonly counts = new Map<Sequence, number>();
  /** The oldest waiting sequence of each flow that has been planned so far. */
  readonly #heads: Sequence[] = [];
  #shortestRefused = Infinity;

  constructor(
    private readonly batch: Batch,
    private readonly shares: FairShares,
    budget: number,
  ) {
    const all = batch.running.filter((sequence) => remainingOf(sequence) > 1).concat(batch.waiting);
    all.sort((a, b) => a.arrival - b.arrival);
    const byFlow = [...groupBy(all, ({ flow }) => flow.id).values()];
    const flows = shares.order(byFlow.map((prompts) => ({ flow: prompts[0]!.flow, prompts })));
    let left = budget;
    let hasLightFlow = false;
    for (const { flow, prompts } of flows) {
      if (left <= 0) break;
      const wanted = sumBy(prompts, remainingOf);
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
    return sumBy(prompts, (prompt) => this.counts.get(prompt) ?? 0);
  }

  #admit(sequence: Sequence, flow: Flow): boolean {
    const { batch } = this;
    const isHead = sequence === this.#heads.at(-1);
    if (!isHead && sequence.tokens.length >= this.#shortestRefused) return false;
    const hasSlot = (): boolean => batch.running.length < batch.maxSequences;
    const pausable = (): Sequence[] =>
      pausableFor(sequence, batch.running, this.shares).filter((other) => !this.counts.has(other));
    if (!hasSlot() && pausable().length === 0) {
      this.#shortestRefused = 0;
      // The next free slot will be its own anyway, so it need not hold back those who can pause another.
      if (isHead) this.#heads.pop();
      return false;
    }
    if (!this.#mayPass(sequence)) return false;
    const reused = batch.reusableSlots(sequence);
    if (this.#awaitsBlock(sequence, reused.length)) return false;
    if (!(hasSlot() && batch.admit(sequence, reused)) && !this.#admitByPausing(sequence, reused, pausable())) {
      this.#shortestRefused = Math.min(this.#shortestRefused, sequence.tokens.length);
      return false;
    }
    for (const head of this.#passedBy(sequence)) head.passes++;
    if (batch.waiting.some((other) => other.flow.priority < flow.priority))
      sequence.unpausedUntil = sequence.tokens.length + LEAST_RUN_TOKENS;
    return true;
  }

  #admitByPausing(sequence: Sequence, reused: number[], pausable: readonly Sequence[]): boolean {
    const { batch } = this;
    if (pausable.length === 0 || !batch.wouldFitWithout(sequence, reused, pausable)) return false;
    for (const other of pausable) {
      batch.pause(other);
      if (batch.admit(sequence, batch.reusableSlots(sequence))) return true;
    }
    return false;
  }

  /**
   * Others pass a flow's first in line only while something older still runs, so that it cannot starve. A higher
   * priority also passes it a number of times, since room for it may be long in coming.
   */
  #mayPass(sequence: Sequence): boolean {
    const oldest = this.batch.running[0]?.arrival ?? Infinity;
    return this.#passedBy(sequence).every(
      (head) => oldest < head.arrival || (sequence.flow.priority < head.flow.priority && head.passes < MOST_PASSES),
    );
  }

  #passedBy(sequence: Sequence): Sequence[] {
    return this.#heads.filter((head) => head !== sequence && !isRunning(head));
  }

  /** Requests with one prefix wait for the first to cache it. */
  #awaitsBlock({ hashes, tokens }: Sequence, block: number): boolean {
    const end = (block + 1) * this.batch.blockSize;
    return (
      end < tokens.length &&
      [...this.counts.keys()].some((other) => other.computed < end && other.hashes[block] === hashes[block])
    );
  }
}
