import assert from "node:assert";
import { LRUCache } from "lru-cache";
import { appendChange, type CacheChange } from "../../kv/cache-change.js";
import type { BlockCopy } from "../model-runner.js";

/**
 * Decides which block lives in which slot. Slots are given out and evicted by the page, a run of slots that holds
 * consecutive blocks of one text. A page is free, held, or cached and evictable. On a CPU it is one slot.
 *
 * Whoever holds a block also holds its prefix and lets go of the tail first, so eviction takes tails first
 * and a cached block's prefix is cached too, unless `forget` has taken it.
 */
export class BlockPool {
  readonly #holders: Uint32Array;
  /** The sum over each page's slots. */
  readonly #pageHolders: Uint32Array;
  readonly #hashOfSlot: (bigint | undefined)[];
  /** Texts that part ways inside a page each have a copy of the blocks before that. */
  readonly #slotsOfHash = new Map<bigint, Set<number>>();
  readonly #freePages: number[];
  /** Pages that nothing holds, each under its own number. */
  readonly #evictable: LRUCache<number, number>;
  #changes: CacheChange[] = [];

  constructor(
    readonly size: number,
    readonly pageBlocks: number = 1,
    private readonly onEmptied?: (slot: number) => void,
  ) {
    const pages = size / pageBlocks;
    this.#holders = new Uint32Array(size);
    this.#pageHolders = new Uint32Array(pages);
    this.#hashOfSlot = new Array(size).fill(undefined);
    // Low slots go out first, so that a lightly used pool touches little memory.
    this.#freePages = Array.from({ length: pages }, (_, index) => pages - 1 - index);
    this.#evictable = new LRUCache({ max: pages });
  }

  /** Pages that `extend` can still take. */
  get available(): number {
    return this.#freePages.length + this.#evictable.size;
  }

  get cached(): number {
    return this.#slotsOfHash.size;
  }

  /** Every cached block. For tests. */
  hashes(): Iterable<bigint> {
    return this.#slotsOfHash.keys();
  }

  /** The slots of the longest cached prefix, up to `limit` blocks, in as few pages as can be. No side effects. */
  match(hashes: readonly bigint[], limit = hashes.length): number[] {
    const slots: number[] = [];
    while (slots.length < limit) {
      const slot = this.#find(hashes[slots.length]!);
      if (slot === undefined) break;
      slots.push(slot);
    }
    // A page that has a block has those before it too.
    for (let index = slots.length - 1; index > 0; index--) {
      if (slots[index]! % this.pageBlocks > 0) slots[index - 1] = slots[index]! - 1;
    }
    return slots;
  }

  /** How many available pages it takes to hold the `reused` slots and extend them to `blocks`. No side effects. */
  pagesNeeded(reused: readonly number[], blocks: number): number {
    let pages = Math.ceil(blocks / this.pageBlocks);
    for (let last = this.pageBlocks - 1; last < reused.length; last += this.pageBlocks) {
      if (this.#pageHolders[this.#pageOf(reused[last]!)]! > 0) pages--;
    }
    return pages;
  }

  /** Keeps a cached slot from eviction until `release`. */
  hold(slot: number): void {
    this.#holders[slot]!++;
    if (this.#pageHolders[this.#pageOf(slot)]!++ === 0) this.#evictable.delete(this.#pageOf(slot));
  }

  /**
   * Lets the holder of these cached slots `extend` them. If their last page goes on with another text, or may yet, its
   * blocks move to a new one, and the caller must make the returned copy. Needs `available > 0`.
   */
  makeExtensible(slots: number[]): BlockCopy | undefined {
    const count = slots.length % this.pageBlocks;
    const last = slots.at(-1)!;
    if (count === 0 || this.#isOpenAfter(last)) return undefined;
    const from = last + 1 - count;
    const hashes = this.#hashOfSlot.slice(from, last + 1);
    // The new page may then be the old one, whose bytes are still there.
    this.release(slots.splice(-count));
    for (const hash of hashes) {
      this.extend(slots);
      if (hash !== undefined) this.#cache(slots.at(-1)!, hash);
    }
    return { from, to: slots.at(-count)!, count };
  }

  /** Appends an empty slot, and holds it. A new page needs `available > 0`, and may evict the least recently used. */
  extend(slots: number[]): void {
    const isInPage = slots.length % this.pageBlocks > 0;
    const slot = isInPage ? slots.at(-1)! + 1 : (this.#freePages.pop() ?? this.#evict()) * this.pageBlocks;
    this.hold(slot);
    slots.push(slot);
  }

  /** Offers `slots[index]`, now filled, for reuse. If it ends a page that is cached already, the holds move there. */
  publish(slots: number[], index: number, hash: bigint): void {
    const existing = this.#find(hash);
    if (existing === undefined || (index + 1) % this.pageBlocks > 0) {
      this.#cache(slots[index]!, hash);
      return;
    }
    const twins = this.#slotsIn(this.#pageOf(existing));
    for (const slot of twins) this.hold(slot);
    this.release(slots.splice(index + 1 - twins.length, twins.length, ...twins));
  }

  /** Takes held slots out of the cache, with any copies. Those who hold them keep them, and no one else finds them. */
  forget(slots: readonly number[]): void {
    for (const slot of slots.toReversed()) {
      for (const copy of this.#copiesOf(slot)) this.#uncache(copy);
    }
  }

  /** Lets go of a sequence's slots, given in sequence order. */
  release(slots: readonly number[]): void {
    for (let index = slots.length - 1; index >= 0; index--) {
      const page = this.#pageOf(slots[index]!);
      this.#holders[slots[index]!]!--;
      if (--this.#pageHolders[page]! > 0) continue;
      const last = this.#slotsIn(page).findLast((slot) => this.#hashOfSlot[slot] !== undefined);
      // If its last block has a copy, another page has all that this one has.
      if (last !== undefined && this.#copiesOf(last).size === 1) this.#evictable.set(page, page);
      else this.#freePages.push(this.#empty(page));
    }
  }

  /** Evicts until this many pages are free, or none can be evicted. */
  keepFree(pages: number): void {
    while (this.#freePages.length < pages && this.#evictable.size > 0) this.#freePages.push(this.#evict());
  }

  /** What entered and left the cache since the last call. */
  takeChanges(): CacheChange[] {
    const changes = this.#changes;
    this.#changes = [];
    return changes;
  }

  /** Throws unless every slot is accounted for and the held ones are exactly `held`. For tests. */
  checkIntegrity(held: readonly number[]): void {
    const holders = new Uint32Array(this.size);
    for (const slot of held) holders[slot]!++;
    assert.deepStrictEqual(this.#holders, holders, "holds");
    const heldPages = new Set(held.map((slot) => this.#pageOf(slot)));
    const idle = [...this.#pageHolders.keys()].filter((page) => !heldPages.has(page));
    const sorted = (numbers: Iterable<number>): number[] => [...numbers].sort((a, b) => a - b);
    assert.deepStrictEqual(sorted([...this.#freePages, ...this.#evictable.keys()]), idle, "idle pages");
    const cached = [...holders.keys()].filter((slot) => this.#hashOfSlot[slot] !== undefined);
    assert.ok(!cached.some((slot) => this.#freePages.includes(this.#pageOf(slot))), "free pages");
    assert.deepStrictEqual(
      sorted([...this.#slotsOfHash.values()].flatMap((copies) => [...copies])),
      cached,
      "cached slots",
    );
    for (const slot of cached) assert.ok(this.#copiesOf(slot).has(slot), "slot's hash");
  }

  #pageOf(slot: number): number {
    return Math.floor(slot / this.pageBlocks);
  }

  #slotsIn(page: number): number[] {
    return Array.from({ length: this.pageBlocks }, (_, offset) => page * this.pageBlocks + offset);
  }

  /** The slots that have the block cached in this one, itself among them. */
  #copiesOf(slot: number): ReadonlySet<number> {
    return this.#slotsOfHash.get(this.#hashOfSlot[slot]!) ?? new Set();
  }

  #find(hash: bigint): number | undefined {
    return this.#slotsOfHash.get(hash)?.values().next().value;
  }

  /** Whether the rest of the page is empty, and no other holder of `last` might fill it. */
  #isOpenAfter(last: number): boolean {
    const isEmpty = (slot: number): boolean => this.#holders[slot] === 0 && this.#hashOfSlot[slot] === undefined;
    return (
      this.#holders[last] === 1 && this.#slotsIn(this.#pageOf(last)).every((slot) => slot <= last || isEmpty(slot))
    );
  }

  #evict(): number {
    const page = this.#evictable.pop();
    if (page === undefined) throw new Error("every KV block is in use");
    return this.#empty(page);
  }

  #empty(page: number): number {
    for (const slot of this.#slotsIn(page).reverse()) {
      this.#uncache(slot);
      this.onEmptied?.(slot);
    }
    return page;
  }

  #cache(slot: number, hash: bigint): void {
    const others = this.#slotsOfHash.get(hash);
    this.#slotsOfHash.set(hash, (others ?? new Set<number>()).add(slot));
    this.#hashOfSlot[slot] = hash;
    if (!others) appendChange(this.#changes, "stored", hash);
  }

  #uncache(slot: number): void {
    const hash = this.#hashOfSlot[slot];
    if (hash === undefined) return;
    const copies = this.#slotsOfHash.get(hash)!;
    this.#hashOfSlot[slot] = undefined;
    copies.delete(slot);
    if (copies.size > 0) return;
    this.#slotsOfHash.delete(hash);
    appendChange(this.#changes, "removed", hash);
  }
}
