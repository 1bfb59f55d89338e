import { blockHashes, type HashedSpan } from "../kv/block-hash.js";
import type { CacheKey } from "../kv/cache-key.js";
import type { Target } from "./target.js";

/** Targets that have equally much of a prompt. */
export interface Holding {
  targets: Target[];
  blocks: number;
  /** What the blocks after those are worth that they have in lower tiers. */
  tierBlocks: number;
}

/** A request, as a router sees it. */
export interface Prompt {
  readonly tokenCount: number;
  /** Empty for a block size at which it has no hashes. */
  hashes(blockSize: number): BigUint64Array;
  /** What other routers said of it, for targets whose events this process does not follow. */
  holdings?: Holding[] | undefined;
}

export const NO_HASHES = new BigUint64Array(0);

/** Hashes on demand, once for each block size. */
export function promptOfTokens(tokens: readonly number[], key?: CacheKey, media?: readonly HashedSpan[]): Prompt {
  const hashesBySize = new Map<number, BigUint64Array>();
  return {
    tokenCount: tokens.length,
    hashes(blockSize) {
      if (blockSize === 0) return NO_HASHES;
      if (!hashesBySize.has(blockSize))
        hashesBySize.set(blockSize, new BigUint64Array(blockHashes(tokens, blockSize, key, media)));
      return hashesBySize.get(blockSize)!;
    },
  };
}
