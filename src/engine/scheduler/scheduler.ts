import { BlockHasher } from "../../kv/block-hash.js";
import type { EngineLoad } from "../../kv/cache-change.js";
import type { EngineOutput, EngineRequest } from "../engine.js";
import type { Chunk, ModelRunner, NextToken } from "../model-runner.js";
import type { Steering } from "../sampling/steering.js";
import { BlockHolds } from "./block-holds.js";
import { BlockPool } from "./block-pool.js";

export interface SchedulerLimits {
  /** The most tokens in a sequence, prompt and answer together. At most the size of the pool. */
  contextLength: number;
  /** The most sequences that run at once. */
  maxSequences: number;
  /** Prompt tokens computed per step. It bounds how long a prefill holds up other requests' tokens. */
  prefillChunkTokens: number;
  /** Replaces `prefillChunkTokens` while any request is decoding. */
  prefillChunkWhileDecoding?: number | undefined;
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

interface Sequence {
  readonly id: number;
  readonly request: EngineRequest;
  readonly steering: Steering | undefined;
  readonly hasher: BlockHasher;
  readonly tokens: number[];
  readonly hashes: bigint[];
  slots: number[];
  /** Leading tokens whose keys and values exist. */
  computed: number;
  /** Prompt tokens found in the cache: on arrival while it waits, and then when it first ran. */
  cachedTokens: number;
  preempted: boolean;
}

/** Continuous batching, first come first served: plans a step, then takes its result. It never touches a tensor. */
export class Scheduler {
  readonly pool: BlockPool;
  readonly holds: BlockHolds;
  computedPromptTokens = 0;
  preemptions = 0;
  readonly #blockSize: number;
  readonly #waiting: Sequence[] = [];
  /** Oldest first. */
  readonly #running: Sequence[] = [];
  #planned: { sequence: Sequence; count: number }[] = [];

  constructor(
    private readonly runner: Pick<ModelRunner, "cache" | "fits" | "release">,
    private readonly limits: SchedulerLimits,
  ) {
    this.pool = new BlockPool(runner.cache.blockCount);
    this.holds = new BlockHolds(this.pool);
    this.#blockSize = runner.cache.blockSize;
  }

  get idle(): boolean {
    return this.#waiting.length + this.#running.length === 0;
  }

  get load(): EngineLoad {
    let prefillTokens = 0;
    for (const { tokens, cachedTokens } of this.#waiting) prefillTokens += tokens.length - cachedTokens;
    for (const { tokens, computed } of this.#running) prefillTokens += tokens.length - computed - 1;
    const contextTokens = [...this.#waiting, ...this.#running].reduce((sum, { tokens }) => sum + tokens.length, 0);
    return {
      running: this.#running.length,
      waiting: this.#waiting.length,
      prefillTokens,
      contextTokens,
      usedBlocks: this.pool.size - this.pool.available,
      cachedBlocks: this.pool.cached,
      totalBlocks: this.pool.size,
    };
  }

  add(id: number, request: EngineRequest, steering?: Steering): void {
    const hasher = new BlockHasher(this.#blockSize, request.cacheKey, request.media, request.answerStart);
    const tokens = [...request.tokens];
    const hashes = hasher.extend([], tokens);
    const sequence = {
      id,
      request,
      steering,
      hasher,
      tokens,
      hashes,
      slots: [],
      computed: 0,
      cachedTokens: 0,
      preempted: false,
    };
    sequence.cachedTokens = this.#reusableSlots(sequence).length * this.#blockSize;
    this.#waiting.push(sequence);
  }

  /**
   * Drops a request, known or not. Not between `plan` and `commit`.
   * The blocks of one that `isMoving` keep the hashes by which its next worker will ask for them.
   */
  cancel(id: number, isMoving = false): void {
    const running = this.#running.find((sequence) => sequence.id === id);
    if (running && !isMoving) this.#shareAnswer(running);
    if (running) this.#end(running);
    const index = this.#waiting.findIndex((sequence) => sequence.id === id);
    if (index >= 0) this.#waiting.splice(index, 1)[0]!.steering?.close();
  }

  /** Caches a block of a hold, unless running sequences may need its room. Not between `plan` and `commit`. */
  insertBlock(hold: number, index: number, fill: (slot: number) => void): boolean {
    return this.holds.insert(hold, index, this.#running.length, fill);
  }

  /** The next step: a token for every decoding sequence, and one chunk's worth of prompts. */
  plan(): Chunk[] {
    this.#makeRoomToGrow();
    const { prefillChunkTokens, prefillChunkWhileDecoding = prefillChunkTokens } = this.limits;
    const isDecoding = this.#running.some(({ tokens, request }) => tokens.length > request.tokens.length);
    let budget = isDecoding ? prefillChunkWhileDecoding : prefillChunkTokens;
    this.#planned = [];
    // Admit only while budget is left, so that requests with one prefix wait for the first to cache it.
    for (let index = 0; index < this.#running.length || (budget > 0 && this.#admit()); index++) {
      const sequence = this.#running[index]!;
      const { answerStart } = sequence.request;
      const remaining = (answerStart ?? sequence.tokens.length) - sequence.computed;
      const count = remaining <= 1 ? 1 : chunkLength(remaining, budget, answerStart !== undefined);
      if (remaining > 1) budget -= count;
      if (count > 0) this.#planned.push({ sequence, count });
    }
    return this.#planned.map(({ sequence: { id, tokens, computed, slots, request, steering }, count }) => ({
      sequence: id,
      position: computed,
      tokens: tokens.slice(computed, computed + count),
      slots,
      media: request.media,
      sampling: computed + count === tokens.length ? request.sampling : undefined,
      steering,
    }));
  }

  /** Takes the runner's result for the last plan. */
  commit(sampled: readonly NextToken[]): SequenceOutput[] {
    const outputs: SequenceOutput[] = [];
    for (const [index, { sequence, count }] of this.#planned.entries()) {
      this.#advance(sequence, count);
      const token = sampled[index];
      if (token instanceof Error) outputs.push(this.#discard(sequence, token));
      else if (token !== undefined) outputs.push(this.#append(sequence, token));
    }
    // Transfers claim a finished prefill's blocks now, before the next plan can evict them.
    this.holds.growAll();
    return outputs;
  }

  /** Throws unless the pool's holds are exactly the running sequences' and the transfers' slots. For tests. */
  checkIntegrity(): void {
    this.pool.checkIntegrity([...this.#running.flatMap((sequence) => sequence.slots), ...this.holds.slots]);
  }

  /** Gives each running sequence room for its newest token, preempting the youngest sequences if it must. */
  #makeRoomToGrow(): void {
    const missing = (): number => this.#running.reduce((sum, sequence) => sum + this.#missingSlots(sequence), 0);
    if (missing() > this.pool.available) this.holds.loosenAll();
    while (this.#running.length > 1 && (missing() > this.pool.available || !this.#runnerFits(this.#running))) {
      const youngest = this.#running.at(-1)!;
      this.#stop(youngest);
      youngest.preempted = true;
      this.#waiting.unshift(youngest);
      this.preemptions++;
    }
    for (const sequence of this.#running) this.#allocate(sequence);
  }

  #admit(): boolean {
    const sequence = this.#waiting[0];
    if (!sequence || this.#running.length >= this.limits.maxSequences) return false;
    const reused = this.#reusableSlots(sequence);
    const needed = this.#missingSlots(sequence) - reused.length + this.pool.countEvictable(reused);
    // Keep a spare block for each running sequence, or the new one would be preempted as soon as they grow.
    if (needed + this.#running.length > this.pool.available) {
      if (this.#running.length > 0) return false;
      // With nothing running, only transfers can be holding the blocks.
      this.holds.loosenAll();
    }
    if (!this.#runnerFits([...this.#running, sequence])) return false;

    for (const slot of reused) this.pool.hold(slot);
    sequence.slots = reused;
    sequence.computed = reused.length * this.#blockSize;
    if (!sequence.preempted) sequence.cachedTokens = sequence.computed;
    this.#allocate(sequence);
    this.#running.push(this.#waiting.shift()!);
    return true;
  }

  /** The last token is always computed, since its logits give the next one. */
  #reusableSlots({ hashes, tokens, steering, request }: Sequence): number[] {
    if (steering?.scoresPrompt) return [];
    const slots = this.pool.match(hashes, Math.floor((tokens.length - 1) / this.#blockSize));
    // The last token of an exact request's prompt must not be left to be computed alone.
    if (slots.length * this.#blockSize + 1 === request.answerStart) slots.pop();
    return slots;
  }

  #runnerFits(sequences: readonly Sequence[]): boolean {
    const longest = sequences.reduce((most, { tokens }) => Math.max(most, tokens.length), 0);
    return this.runner.fits(sequences.length, longest);
  }

  #missingSlots({ tokens, slots }: Sequence): number {
    return Math.ceil(tokens.length / this.#blockSize) - slots.length;
  }

  #allocate(sequence: Sequence): void {
    while (this.#missingSlots(sequence) > 0) sequence.slots.push(this.pool.allocate());
  }

  #advance(sequence: Sequence, count: number): void {
    const { hasher, hashes, tokens, slots } = sequence;
    const firstOpenBlock = Math.floor(sequence.computed / this.#blockSize);
    if (sequence.computed < sequence.request.tokens.length) this.computedPromptTokens += count;
    sequence.computed += count;
    hasher.extend(hashes, tokens);
    for (let block = firstOpenBlock; (block + 1) * this.#blockSize <= sequence.computed; block++) {
      slots[block] = this.pool.publish(slots[block]!, hashes[block]!);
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
    else if (generated >= request.maxTokens || tokens.length >= this.limits.contextLength) output.finish = "length";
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
    for (let block = first; block < end; block++) slots[block] = this.pool.publish(slots[block]!, ordinary[block]!);
  }

  /** Any of the sequence's blocks may be what broke its logits, so none stays for a later request to find. */
  #discard(sequence: Sequence, error: Error): SequenceOutput {
    this.pool.forget(sequence.slots);
    this.#end(sequence);
    return { id: sequence.id, tokens: [], brokenLogits: error };
  }

  #end(sequence: Sequence): void {
    this.#stop(sequence);
    sequence.steering?.close();
  }

  #stop(sequence: Sequence): void {
    this.#running.splice(this.#running.indexOf(sequence), 1);
    this.pool.release(sequence.slots);
    this.runner.release(sequence.id);
    sequence.slots = [];
  }
}

/** An exact request goes up to two tokens over the budget, so that neither this chunk nor its last has just one. */
function chunkLength(remaining: number, budget: number, isExact: boolean): number {
  if (budget <= 0) return 0;
  if (!isExact) return Math.min(remaining, budget);
  const length = Math.max(budget, 2);
  return remaining <= length + 1 ? remaining : length;
}
