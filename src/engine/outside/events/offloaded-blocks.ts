import { LRUCache } from "lru-cache";
import type { CacheChange, Tier } from "../../../kv/cache-change.js";
import type { VllmEvent } from "./event-batch.js";

const MAX_BLOCKS = 2 ** 18;

/**
 * Follows the blocks that an engine has copied to host memory or to storage. Its events for those may name a block only
 * by the engine's hash, so each is looked up as it is copied, while the engine's own cache still has it.
 */
export class OffloadedBlocks {
  #changes: CacheChange[] = [];
  /** By tier and the engine's hash. */
  readonly #blocks = new LRUCache<string, { tier: Tier; hash: bigint }>({
    maxSize: MAX_BLOCKS,
    sizeCalculation: () => 1,
    dispose: ({ tier, hash }) => this.#changes.push({ kind: "removed", hashes: [hash], tier }),
  });

  /** `hashOf` gives Stator's hash of a block in the engine's own cache. */
  apply(
    { type, medium, block_hashes: keys }: Exclude<VllmEvent, { type: "AllBlocksCleared" }>,
    hashOf: (key: string) => bigint | undefined,
  ): CacheChange[] {
    const tier = medium!.startsWith("CPU") ? "host" : "disk";
    this.#changes = [];
    for (const key of keys) {
      const name = `${tier} ${key}`;
      // Storage is filled from host memory, perhaps after the block has left the engine's cache.
      const hash = hashOf(key) ?? this.#blocks.peek(`host ${key}`)?.hash;
      if (type === "BlockRemoved") this.#blocks.delete(name);
      else if (hash !== undefined && !this.#blocks.has(name)) {
        this.#blocks.set(name, { tier, hash });
        this.#changes.push({ kind: "stored", hashes: [hash], tier });
      }
    }
    return this.#changes;
  }
}
