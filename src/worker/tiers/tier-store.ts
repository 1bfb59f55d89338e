import type { Tier } from "../../kv/cache-change.js";
import type { CacheKey } from "../../kv/cache-key.js";

/** Every router indexes these too. */
export const MAX_TIER_BLOCKS = 2 ** 18;

/** A bounded place for blocks below an engine's own cache. It evicts the least recently used. */
export interface TierStore {
  readonly tier: Tier;
  /** As far as it knows. Another worker may have added or evicted the block since. */
  has(hash: bigint): boolean;
  /** Bytes that the caller owns. Undefined if the block is absent or damaged. */
  read(hash: bigint, key: CacheKey): Promise<Uint8Array | undefined>;
  /** The bytes stay the caller's. */
  write(hash: bigint, key: CacheKey, data: Uint8Array): Promise<void>;
  /** Marks a prefix as used, so that its end is evicted before its start. */
  touch(hashes: readonly bigint[]): Promise<void>;
  close(): void;
}

export type TierListener = (kind: "stored" | "removed", hashes: bigint[]) => void;
