import { GuessedCache } from "./guessed-cache.js";
import { PrefixIndex } from "./prefix-index.js";
import type { Prompt } from "./prompt.js";
import { Target } from "./target.js";
import { TierView } from "./tier-view.js";

/** A request's end can overtake the events for its blocks, so they are expected for this much longer. */
const EVENT_LAG_MS = 500;
const GUESS_SWEEP_MS = 1000;

/** Blocks that a booked request is about to compute. */
export interface Expectation {
  target: Target;
  hashes: BigUint64Array;
}

export interface Overlaps {
  /** How many of the prompt's blocks each target has, by column. The next look-up overwrites it. */
  blocks: Int32Array;
  /** The longest prefix that any target has, and the hash that names it. */
  longestTokens: number;
  longestHash: bigint | undefined;
}

/** What every target has cached: what they reported, what was guessed for those that do not, and what is expected. */
export class CacheView {
  readonly index = new PrefixIndex();
  readonly tiers = new TierView();
  readonly #expected = new PrefixIndex();
  /** By column. */
  readonly #targets: (Target | undefined)[] = [];
  readonly #guesses = new Map<Target, GuessedCache>();
  /** Targets with any block in the index. Clearing the others would be a wasted pass over it. */
  readonly #holders = new Set<Target>();
  readonly #removed = new Set<Target>();
  /** Oldest first. */
  readonly #lingering: (Expectation & { until: number })[] = [];
  #blockSizes: number[] = [];
  #overlaps = new Int32Array(0);
  #writtenUntilFade = 0;
  #nextGuessSweep = 0;

  constructor(private readonly now: () => number) {}

  addTarget(blockSize: number): Target {
    const free = this.#targets.indexOf(undefined);
    const target = new Target(free >= 0 ? free : this.#targets.length, blockSize);
    this.#targets[target.column] = target;
    if (this.#overlaps.length < this.#targets.length) this.#overlaps = new Int32Array(2 * this.#targets.length);
    this.#listBlockSizes();
    return target;
  }

  /** Of its targets, each once. */
  get blockSizes(): readonly number[] {
    return this.#blockSizes;
  }

  get needsSweep(): boolean {
    return this.#removed.size > 0;
  }

  /** Its blocks and its column stay until `sweep`. */
  removeTarget(target: Target): void {
    this.#removed.add(target);
    this.#guesses.delete(target);
  }

  sweep(): void {
    const columns = [...this.#removed].map(({ column }) => column);
    this.index.clear(columns);
    this.#expected.clear(columns);
    this.tiers.clear(this.#removed);
    for (const target of this.#removed) this.#holders.delete(target);
    for (const column of columns) this.#targets[column] = undefined;
    this.#removed.clear();
    this.#listBlockSizes();
  }

  /** From now until `clear`, this target's cache is guessed from what is routed to it. */
  guess(target: Target): void {
    if (target.blockSize === 0 || this.#guesses.has(target)) return;
    this.#guesses.set(target, new GuessedCache(target.cacheTokens / target.blockSize));
    target.version++;
  }

  isGuessed(target: Target): boolean {
    return this.#guesses.has(target);
  }

  /** Forgets what these targets have cached, in one pass over the index. They stay targets. */
  forget(targets: readonly Target[]): void {
    const holders = targets.filter((target) => this.#holders.delete(target));
    if (holders.length > 0) this.index.clear(holders.map(({ column }) => column));
    this.tiers.clear(targets);
    for (const target of targets) this.#guesses.delete(target);
  }

  store(target: Target, hashes: readonly bigint[]): void {
    if (hashes.length === 0) return;
    this.index.add(target.column, new BigUint64Array(hashes));
    this.#holders.add(target);
    target.writtenTokens += hashes.length * target.blockSize;
    this.#fadeWrites(hashes.length * target.blockSize);
  }

  evict(target: Target, hashes: readonly bigint[]): void {
    this.index.remove(target.column, new BigUint64Array(hashes));
  }

  clear(target: Target): void {
    if (this.#holders.delete(target)) this.index.clear([target.column]);
    this.#guesses.delete(target);
    target.writtenTokens = 0;
  }

  overlaps(prompt: Prompt): Overlaps {
    this.#expire();
    const overlaps: Overlaps = { blocks: this.#overlaps.fill(0), longestTokens: 0, longestHash: undefined };
    // Hashes at different block sizes never meet, so each pass touches only its own targets.
    for (const blockSize of this.#blockSizes) {
      const hashes = prompt.hashes(blockSize);
      const longest = Math.max(
        this.index.match(hashes, overlaps.blocks),
        this.#addHoldings(prompt, blockSize, overlaps.blocks),
        this.#expected.extend(hashes, overlaps.blocks),
      );
      if (longest * blockSize <= overlaps.longestTokens) continue;
      overlaps.longestTokens = longest * blockSize;
      overlaps.longestHash = hashes[longest - 1];
    }
    return overlaps;
  }

  /** `cached` is from `overlaps`. Adds to it, in a copy, what each target's blocks in lower tiers are worth. */
  worth(prompt: Prompt, cached: Int32Array): Int32Array {
    let worth = this.tiers.withSavings(cached, (size) => prompt.hashes(size));
    for (const { targets, blocks, tierBlocks } of prompt.holdings ?? []) {
      if (tierBlocks === 0) continue;
      if (worth === cached) worth = cached.slice();
      for (const target of targets)
        if (this.#has(target)) worth[target.column] = Math.max(worth[target.column]!, blocks + tierBlocks);
    }
    return worth;
  }

  /** Returns the longest. */
  #addHoldings({ holdings = [] }: Prompt, blockSize: number, lengths: Int32Array): number {
    let longest = 0;
    for (const { targets, blocks } of holdings) {
      for (const target of targets) {
        if (target.blockSize !== blockSize || !this.#has(target)) continue;
        lengths[target.column] = Math.max(lengths[target.column]!, blocks);
        longest = Math.max(longest, blocks);
      }
    }
    return longest;
  }

  #has(target: Target): boolean {
    return this.#targets[target.column] === target;
  }

  /** Counts a routed prompt's blocks past its `overlap` as cached, so that its siblings follow it at once. */
  expect(target: Target, prompt: Prompt, overlap: number): Expectation {
    const hashes = prompt.hashes(target.blockSize);
    const guesses = this.#guesses.get(target);
    if (guesses) {
      this.store(target, guesses.touch(hashes, this.now()));
      this.evict(target, guesses.evict(this.now()));
    }
    const expectation = { target, hashes: hashes.subarray(guesses ? hashes.length : overlap) };
    this.#expected.add(target.column, expectation.hashes);
    return expectation;
  }

  /** Leaves it to the events to say whether the blocks are there. */
  stopExpecting(expectation: Expectation, wasComputed: boolean): void {
    if (wasComputed) this.#lingering.push({ ...expectation, until: this.now() + EVENT_LAG_MS });
    else this.#forget(expectation);
  }

  #forget({ target, hashes }: Expectation): void {
    if (this.#has(target)) this.#expected.remove(target.column, hashes);
  }

  #expire(): void {
    const now = this.now();
    while (this.#lingering[0] && this.#lingering[0].until <= now) this.#forget(this.#lingering.shift()!);
    if (now < this.#nextGuessSweep) return;
    this.#nextGuessSweep = now + GUESS_SWEEP_MS;
    for (const [target, guesses] of this.#guesses) this.evict(target, guesses.evict(now));
  }

  /** Halves every count each time that half of all the caches could have been rewritten. */
  #fadeWrites(tokens: number): void {
    this.#writtenUntilFade -= tokens;
    if (this.#writtenUntilFade > 0) return;
    // The others' counts come from the routers that follow them.
    const targets = this.#targets
      .filter((target) => target !== undefined)
      .filter((target) => target.following === "cache" || this.#guesses.has(target));
    const capacity = targets.reduce((sum, { cacheTokens }) => sum + cacheTokens, 0);
    let written = targets.reduce((sum, { writtenTokens }) => sum + writtenTokens, 0);
    if (written >= capacity) {
      for (const target of targets) {
        target.writtenTokens = Math.floor(target.writtenTokens / 2);
        target.version++;
      }
      written /= 2;
    }
    // Never far ahead, since targets come and go and report their sizes late.
    this.#writtenUntilFade = Math.min(capacity - written, ...targets.map(({ cacheTokens }) => cacheTokens));
  }

  #listBlockSizes(): void {
    this.#blockSizes = [...new Set(this.#targets.map((target) => target?.blockSize ?? 0))].filter((size) => size > 0);
  }
}
