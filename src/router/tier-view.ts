import { TIERS, type Tier } from "../kv/cache-change.js";
import { PrefixIndex } from "./prefix-index.js";
import type { Target } from "./target.js";

/** The share of a block's computing that reading it is taken to save, for a worker that has not timed it. */
const ASSUMED_SAVINGS: Record<Tier, number> = { host: 0.75, disk: 0.25 };

/** What targets have in the tiers below their caches. A mesh that has no tiers pays nothing for it. */
export class TierView {
  readonly #indexes: Record<Tier, PrefixIndex> = { host: new PrefixIndex(), disk: new PrefixIndex() };
  readonly #holders = new Set<Target>();

  apply(target: Target, tier: Tier, kind: "stored" | "removed", hashes: readonly bigint[]): void {
    this.#holders.add(target);
    this.#indexes[tier][kind === "stored" ? "add" : "remove"](target.column, new BigUint64Array(hashes));
  }

  clear(targets: Iterable<Target>): void {
    const columns = [...targets].filter((target) => this.#holders.delete(target)).map(({ column }) => column);
    if (columns.length > 0) for (const tier of TIERS) this.#indexes[tier].clear(columns);
  }

  /** `cached` is each target's overlap in blocks. Adds to a copy the blocks after it, each for what reading it saves. */
  withSavings(cached: Int32Array, hashesAt: (blockSize: number) => BigUint64Array): Int32Array {
    if (this.#holders.size === 0) return cached;
    const [worth, reached] = [cached.slice(), cached.slice()];
    const blockSizes = new Set([...this.#holders].map(({ blockSize }) => blockSize));
    for (const tier of TIERS) {
      const before = reached.slice();
      for (const blockSize of blockSizes) if (blockSize > 0) this.#indexes[tier].extend(hashesAt(blockSize), reached);
      for (const { column, savings } of this.#holders)
        worth[column]! += Math.round((reached[column]! - before[column]!) * (savings[tier] ?? ASSUMED_SAVINGS[tier]));
    }
    return worth;
  }
}
