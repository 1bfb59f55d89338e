import assert from "node:assert";
import { LRUCache } from "lru-cache";
import { appendChange, type CacheChange } from "../../kv/cache-change.js";

/**
 * Decides which block lives in which slot. A slot is free, held by sequences, or cached and evictable.
 *
 * Whoever holds a block also holds its prefix and lets go of the tail first, so eviction takes tails first
 * and a cached block's prefix is cached too, unless `forget` has taken it.
 */
export class BlockPool {
  readonly #holders: Uint32Array;
  readonly #hashOfSlot: (bigint | undefined)[];
  readonly #slotOfHash = new Map<bigint, number>();
  readonly #free: number[];
  /** Cached slots that nothing holds, each under its own number. */
  readonly #evictable: LRUCache<number, number>;
  #changes: CacheChange[] = [];

  constructor(readonly size: number) {
    this.#holders = new Uint32Array(size);
    this.#hashOfSlot = new Array(size).fill(undefined);
    // Low slots go out first, so that a lightly used pool touches little memory.
    this.#free = Array.from({ length: size }, (_, index) => size - 1 - index);
    this.#evictable = new LRUCache({ max: size });
  }

  /** Slots that `allocate` can still give. */
  get available(): number {
    return this.#free.length + this.#evictable.size;
  }

  get cached(): number {
    return this.#slotOfHash.size;
  }

  /** Every cached block. For tests. */
  hashes(): Iterable<bigint> {
    return this.#slotOfHash.keys();
  }

  /** The slots of the longest cached prefix, up to `limit` blocks. No side effects. */
  match(hashes: readonly bigint[], limit = hashes.length): number[] {
    const slots: number[] = [];
    while (slots.length < limit) {
      const slot = this.#slotOfHash.get(hashes[slots.length]!);
      if (slot === undefined) break;
      slots.push(slot);
    }
    return slots;
  }

  /** How many of these cached slots count as available now, and would not once held. No side effects. */
  countEvictable(slots: readonly number[]): number {
    return slots.reduce((count, slot) => count + (this.#holders[slot] === 0 ? 1 : 0), 0);
  }

  /** Keeps a cached slot from eviction until `release`. */
  hold(slot: number): void {
    if (this.#holders[slot]!++ === 0) this.#evictable.delete(slot);
  }

  /** Holds an empty slot, evicting the least recently used block if it must. Needs `available > 0`. */
  allocate(): number {
    const slot = this.#free.pop() ?? this.#evict();
    this.#holders[slot] = 1;
    return slot;
  }

  /** Offers a filled slot for reuse. If the block is cached already, the caller's hold moves to the returned slot. */
  publish(slot: number, hash: bigint): number {
    const existing = this.#slotOfHash.get(hash);
    if (existing !== undefined) {
      this.hold(existing);
      this.release([slot]);
      return existing;
    }
    this.#slotOfHash.set(hash, slot);
    this.#hashOfSlot[slot] = hash;
    appendChange(this.#changes, "stored", hash);
    return slot;
  }

  /** Takes held slots out of the cache. Those who hold them keep them, and no one else finds them. */
  forget(slots: readonly number[]): void {
    for (const slot of slots.toReversed()) this.#uncache(slot);
  }

  /** Lets go of a sequence's slots, given in sequence order. */
  release(slots: readonly number[]): void {
    for (let index = slots.length - 1; index >= 0; index--) {
      const slot = slots[index]!;
      if (--this.#holders[slot]! > 0) continue;
      if (this.#hashOfSlot[slot] === undefined) this.#free.push(slot);
      else this.#evictable.set(slot, slot);
    }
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
    const idle = [...holders.keys()].filter((slot) => holders[slot] === 0);
    const sorted = (slots: Iterable<number>): number[] => [...slots].sort((a, b) => a - b);
    const isCached = (slot: number): boolean => this.#hashOfSlot[slot] !== undefined;
    assert.deepStrictEqual(sorted(this.#evictable.keys()), idle.filter(isCached), "evictable slots");
    assert.deepStrictEqual(sorted([...this.#free, ...this.#evictable.keys()]), idle, "idle slots");
    assert.strictEqual([...holders.keys()].filter(isCached).length, this.#slotOfHash.size, "cached slots");
    for (const [hash, slot] of this.#slotOfHash) assert.strictEqual(this.#hashOfSlot[slot], hash, "slot's hash");
  }

  #evict(): number {
    const slot = this.#evictable.pop();
    if (slot === undefined) throw new Error("every KV block is in use");
    this.#uncache(slot);
    return slot;
  }

  #uncache(slot: number): void {
    const hash = this.#hashOfSlot[slot];
    if (hash === undefined) return;
    this.#slotOfHash.delete(hash);
    this.#hashOfSlot[slot] = undefined;
    appendChange(this.#changes, "removed", hash);
  }
}
