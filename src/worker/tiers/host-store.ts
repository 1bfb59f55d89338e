import { LRUCache } from "lru-cache";
import { discardBuffers } from "../../common/discard-buffers.js";
import { MAX_TIER_BLOCKS, type TierListener, type TierStore } from "./tier-store.js";

/** Blocks in the worker's own memory, for an engine whose cache is on a GPU. As there, a hash has its salt in it. */
export class HostStore implements TierStore {
  readonly tier = "host";
  readonly #blocks: LRUCache<bigint, Uint8Array>;

  constructor(
    blocks: number,
    private readonly onChange: TierListener,
  ) {
    this.#blocks = new LRUCache({
      max: Math.min(blocks, MAX_TIER_BLOCKS),
      dispose(data, hash, reason) {
        discardBuffers([data]);
        if (reason === "evict") onChange("removed", [hash]);
      },
    });
  }

  has(hash: bigint): boolean {
    return this.#blocks.has(hash);
  }

  async read(hash: bigint): Promise<Uint8Array | undefined> {
    return this.#blocks.get(hash)?.slice();
  }

  async write(hash: bigint, _: unknown, data: Uint8Array): Promise<void> {
    this.#blocks.set(hash, new Uint8Array(data));
    this.onChange("stored", [hash]);
  }

  async touch(hashes: readonly bigint[]): Promise<void> {
    for (const hash of hashes.toReversed()) this.#blocks.get(hash);
  }

  close(): void {
    this.#blocks.clear();
  }
}
