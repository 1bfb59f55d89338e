import { groupBy } from "../../common/group-by.js";
import { sumBy } from "../../common/sum-by.js";
import { BlockHasher } from "../../kv/block-hash.js";
import type { EngineLoad } from "../../kv/cache-change.js";
import { FairShares } from "../../request/fair-shares.js";
import type { EngineOutput, EngineRequest } from "../engine.js";
import { type BlockCopy, type Chunk, LAST_PICK, type StepResult } from "../model-runner.js";
import type { Steering } from "../sampling/steering.js";
import type { Speculator } from "../speculation/speculator.js";
import { Batch, type BatchRunner } from "./batch.js";
import type { BlockHolds } from "./block-holds.js";
import type { BlockPool } from "./block-pool.js";
import { pausableFor } from "./preemption.js";
import { PrefillBudget, type PrefillLimits } from "./prefill-budget.js";
import { PrefillPlan } from "./prefill-plan.js";
import { fullLength, isRunning, isStepwise, newSequence, remainingOf, type Sequence } from "./sequence.js";

export interface SchedulerLimits extends PrefillLimits {
  /** The most tokens in a sequence, prompt and answer together. At most the size of the pool. */
  contextLength: number;
  /** The most sequences that run at once. */
  maxSequences: number;
  /** Keeps prompts from reusing the blocks of exact answers, so that a later turn does not depend on what is cached. */
  exactTurns?: boolean | undefined;
}

export interface SequenceOutput extends EngineOutput {
  id: number;
  /** Why the request's constraint cannot be met. It ends the request. */
  failure?: string;
  /** What was wrong with the request's logits. It ends the request. */
  brokenLogits?: Error;
}

/** The sequences of a step, each with its count of new tokens and the guesses that follow them. */
type Plan = { sequence: Sequence; count: number; draft: number[] }[];

/** Continuous batching: plans a step, then takes its result. It never touches a tensor. */
export class Scheduler {
  readonly pool: BlockPool;
  readonly holds: BlockHolds;
  computedPromptTokens = 0;
  readonly #batch: Batch;
  readonly #blockSize: number;
  readonly #budget: PrefillBudget;
  readonly #shares = new FairShares();
  /** Those that are not yet committed, oldest first. */
  #plans: Plan[] = [];

  constructor(
    private readonly runner: BatchRunner,
    private readonly limits: SchedulerLimits,
    private readonly speculator?: Speculator,
  ) {
    this.#batch = new Batch(runner, limits.maxSequences, speculator);
    this.pool = this.#batch.pool;
    this.holds = this.#batch.holds;
    this.#budget = new PrefillBudget(limits);
    this.#blockSize = runner.cache.blockSize;
  }

  get preemptions(): number {
    return this.#batch.preemptions;
  }

  get pauses(): number {
    return this.#batch.pauses;
  }

  get idle(): boolean {
    return this.#batch.waiting.length + this.#batch.running.length === 0;
  }

  get load(): EngineLoad {
    const { waiting, running } = this.#batch;
    const prefillTokens =
      sumBy(waiting, ({ tokens, cachedTokens }) => tokens.length - cachedTokens) +
      sumBy(running, ({ tokens, computed }) => tokens.length - computed - 1);
    const contextTokens = sumBy([...waiting, ...running], ({ tokens }) => tokens.length);
    return {
      running: running.length,
      waiting: waiting.length,
      prefillTokens,
      contextTokens,
      usedBlocks: this.pool.size - this.pool.available * this.pool.pageBlocks,
      cachedBlocks: this.pool.cached,
      totalBlocks: this.pool.size,
    };
  }

  add(id: number, request: EngineRequest, steering?: Steering): void {
    const sequence = newSequence(id, request, this.#blockSize, steering);
    sequence.cachedTokens = this.#batch.reusableSlots(sequence).length * this.#blockSize;
    this.#batch.waiting.push(sequence);
  }

  /**
   * Drops a request, known or not. Not between `plan` and `commit`.
   * The blocks of one that `isMoving` keep the hashes by which its next worker will ask for them.
   */
  cancel(id: number, isMoving = false): void {
    const running = this.#batch.running.find((sequence) => sequence.id === id);
    if (running && !isMoving) this.#shareAnswer(running);
    if (running) this.#end(running);
    const index = this.#batch.waiting.findIndex((sequence) => sequence.id === id);
    if (index >= 0) this.#batch.waiting.splice(index, 1)[0]!.steering?.close();
  }

  /** Caches a block of a hold, unless running sequences may need its room. Not between `plan` and `commit`. */
  insertBlock(hold: number, index: number, fill: (slot: number, copy?: BlockCopy) => void): boolean {
    return this.holds.insert(hold, index, this.#batch.running.length, fill);
  }

  /** The next step: a token, and any draft, for every decoding sequence, and one budget's worth of prompts. */
  plan(): Chunk[] {
    this.#batch.makeRoomToGrow();
    const prefills = this.#planPrefills();
    const decoding = this.#batch.running.filter((sequence) => remainingOf(sequence) === 1 && !prefills.has(sequence));
    const plan: Plan = decoding.map((sequence) => {
      // A step with a prefill is bound by arithmetic, so a draft would save nothing.
      return { sequence, count: 1, draft: prefills.size === 0 ? this.#draft(sequence) : [] };
    });
    for (const [sequence, count] of prefills) plan.push({ sequence, count, draft: [] });
    this.#plans = [plan];
    if (this.runner.discard) this.#batch.makeRoomForCopies();
    return plan.map(({ sequence, count, draft }) => {
      const { id, tokens, computed, slots, copy, request, steering } = sequence;
      return {
        sequence: id,
        position: computed,
        tokens: tokens.slice(computed, computed + count).concat(draft),
        drafted: draft.length,
        isStepwise: isStepwise(sequence),
        slots,
        copy,
        media: request.media,
        adapter: request.adapter,
        sampling: computed + count === tokens.length ? request.sampling : undefined,
        steering,
      };
    });
  }

  /**
   * The step after the one that is planned and not yet committed, if it can be known already: every sequence decodes
   * its `LAST_PICK`. Undefined if a request could be admitted or must be preempted, or a token is picked on the host.
   */
  planAhead(): Chunk[] | undefined {
    const current = this.#plans[0]!.filter(({ sequence }) => isRunning(sequence));
    const isPicking = ({ sequence: { computed, tokens, steering }, count }: Plan[number]): boolean =>
      computed + count === tokens.length && !steering;
    if (current.length < this.#batch.running.length || !current.every(isPicking)) return undefined;
    const { contextLength, maxSequences } = this.limits;
    const going = this.#batch.running.filter(
      (sequence) => sequence.tokens.length + 1 < fullLength(sequence, contextLength),
    );
    const mayAdmit = ([sequence]: Sequence[]): boolean =>
      going.length < maxSequences || pausableFor(sequence!, going, this.#shares).length > 0;
    if (going.length === 0 || [...groupBy(this.#batch.waiting, ({ flow }) => flow.id).values()].some(mayAdmit))
      return undefined;
    if (!this.#batch.reserveNextTokens(going)) return undefined;
    this.#plans.push(going.map((sequence) => ({ sequence, count: 1, draft: [] })));
    return going.map(({ id, tokens, slots, request: { sampling } }) => ({
      sequence: id,
      position: tokens.length,
      tokens: [LAST_PICK],
      slots,
      sampling,
    }));
  }

  /** Takes the runner's result for the oldest plan, and the time that it took. */
  commit(results: readonly StepResult[], ms?: number): SequenceOutput[] {
    const plan = this.#plans.shift()!;
    const outputs: SequenceOutput[] = [];
    for (const [index, { sequence, count }] of plan.entries()) {
      for (const token of [results[index]].flat()) {
        // It has ended, or this step was planned ahead of its stop token.
        if (!isRunning(sequence)) break;
        this.#advance(sequence, count);
        if (token instanceof Error) outputs.push(this.#discard(sequence, token));
        else if (token !== undefined) outputs.push(this.#append(sequence, token));
      }
    }
    // Transfers claim a finished prefill's blocks now, before the next plan can evict them.
    this.holds.growAll();
    if (ms !== undefined) this.#observe(plan, outputs.length, ms);
    return outputs;
  }

  /** Throws unless the pool's holds are exactly the running sequences' and the transfers' slots. For tests. */
  checkIntegrity(): void {
    this.pool.checkIntegrity([...this.#batch.running.flatMap((sequence) => sequence.slots), ...this.holds.slots]);
  }

  #observe(plan: Plan, tokens: number, ms: number): void {
    const computed = sumBy(plan, ({ count }) => count);
    if (computed > plan.length) this.#budget.observe(computed, ms);
    else if (tokens > 0)
      this.speculator?.observe({ rows: computed, drafted: sumBy(plan, (row) => row.draft.length), tokens, ms });
  }

  #planPrefills(): Map<Sequence, number> {
    const isDecoding = this.#batch.running.some(({ tokens, request }) => tokens.length > request.tokens.length);
    return new PrefillPlan(this.#batch, this.#shares, this.#budget.tokens(isDecoding)).counts;
  }

  #draft(sequence: Sequence): number[] {
    const { tokens, steering } = sequence;
    if (!this.speculator || steering?.scoresPrompt) return [];
    const most = fullLength(sequence, this.limits.contextLength) - tokens.length - 1;
    const draft = this.speculator.draft(sequence, this.#batch.running.length, most);
    return this.#batch.reserveDraft(sequence, draft.length) ? draft : [];
  }

  #advance(sequence: Sequence, count: number): void {
    const { hasher, hashes, tokens, slots } = sequence;
    const firstOpenBlock = Math.floor(sequence.computed / this.#blockSize);
    if (sequence.computed < sequence.request.tokens.length) this.computedPromptTokens += count;
    sequence.computed += count;
    this.#shares.charge(sequence.flow, count);
    sequence.copy = undefined;
    hasher.extend(hashes, tokens);
    for (let block = firstOpenBlock; (block + 1) * this.#blockSize <= sequence.computed; block++) {
      this.pool.publish(slots, block, hashes[block]!);
    }
  }

  #append(sequence: Sequence, token: number): SequenceOutput {
    const { id, request, tokens, steering } = sequence;
    if (steering?.failure) {
      this.#end(sequence);
      return { id, tokens: [], failure: steering.failure };
    }
    const generated = tokens.push(token) - request.tokens.length;
    const output: SequenceOutput = { id, tokens: [token], ...steering?.takeScores() };
    if (generated === 1) output.cachedTokens = sequence.cachedTokens;
    if (request.stopTokenIds.includes(token)) output.finish = "stop";
    else if (tokens.length >= fullLength(sequence, this.limits.contextLength)) output.finish = "length";
    if (output.finish) {
      this.#shareAnswer(sequence);
      this.#end(sequence);
    }
    return output;
  }

  /** Gives the blocks of an answer that is over their ordinary hashes, by which the next turn's prompt finds them. */
  #shareAnswer({ request, tokens, hashes, slots, computed }: Sequence): void {
    if (request.answerStart === undefined || this.limits.exactTurns) return;
    const first = Math.floor(request.answerStart / this.#blockSize);
    const end = Math.floor(computed / this.#blockSize);
    const hasher = new BlockHasher(this.#blockSize, request.cacheKey, request.media);
    const ordinary = hasher.extend(hashes.slice(0, first), tokens);
    this.pool.forget(slots.slice(first, end));
    for (let block = first; block < end; block++) this.pool.publish(slots, block, ordinary[block]!);
  }

  /** Any of the sequence's blocks may be what broke its logits, so none stays for a later request to find. */
  #discard(sequence: Sequence, error: Error): SequenceOutput {
    this.pool.forget(sequence.slots);
    this.#end(sequence);
    return { id: sequence.id, tokens: [], brokenLogits: error };
  }

  #end(sequence: Sequence): void {
    this.#batch.remove(sequence);
    sequence.steering?.close();
  }
}
