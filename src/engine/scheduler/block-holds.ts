import type { BlockCopy } from "../model-runner.js";
import type { BlockPool } from "./block-pool.js";

interface Hold {
  hashes: readonly bigint[];
  slots: number[];
}

/**
 * Keeps prefixes from eviction while they are sent or received. A hold grows as more of its prefix is cached.
 * Running requests come first: the scheduler may loosen every hold, and each then reclaims what was not evicted.
 */
export class BlockHolds {
  readonly #holds = new Map<number, Hold>();

  constructor(private readonly pool: BlockPool) {}

  /** Every slot that is held, once for each hold on it. */
  get slots(): number[] {
    return [...this.#holds.values()].flatMap(({ slots }) => slots);
  }

  add(id: number, hashes: readonly bigint[]): void {
    this.#holds.set(id, { hashes, slots: [] });
  }

  /** Takes hold of whatever more is cached, and gives all of its slots. Empty for a hold that has been released. */
  grow(id: number): readonly number[] {
    const { hashes, slots } = this.#holds.get(id) ?? { hashes: [], slots: [] };
    for (const slot of this.pool.match(hashes.slice(slots.length))) {
      this.pool.hold(slot);
      slots.push(slot);
    }
    return slots;
  }

  growAll(): void {
    for (const id of this.#holds.keys()) this.grow(id);
  }

  /** Caches block `index`, which `fill` writes to a slot. False if there is a gap before it, or only `spare` pages. */
  insert(id: number, index: number, spare: number, fill: (slot: number, copy?: BlockCopy) => void): boolean {
    const held = this.grow(id).length;
    const hold = this.#holds.get(id);
    if (index < held) return true;
    if (!hold || index > held || index >= hold.hashes.length || this.pool.available <= spare) return false;
    const copy = this.pool.makeExtensible(hold.slots);
    this.pool.extend(hold.slots);
    fill(hold.slots[index]!, copy);
    this.pool.publish(hold.slots, index, hold.hashes[index]!);
    return true;
  }

  release(id: number): void {
    this.pool.release(this.#holds.get(id)?.slots ?? []);
    this.#holds.delete(id);
  }

  /** Makes every held block evictable again. */
  loosenAll(): void {
    for (const { slots } of this.#holds.values()) this.pool.release(slots.splice(0));
  }
}
