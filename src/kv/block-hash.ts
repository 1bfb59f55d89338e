import { xxh3 } from "../common/xxhash.js";
import { type CacheKey, DEFAULT_CACHE_KEY } from "./cache-key.js";

import type { MediaSpan } from "./media-span.js";

export type HashedSpan = Pick<MediaSpan, "offset" | "length" | "hash">;

const BASE_SEED = 1337n;
const pair = Buffer.alloc(16);
const pairView = new DataView(pair.buffer);

/**
 * Hashes a sequence's full blocks so that each hash names the whole prefix. docs/reference/routing/kv-events.md is the
 * specification.
 */
export class BlockHasher {
  readonly #seed: bigint;
  readonly #block: Uint8Array;
  readonly #blockView: DataView;

  constructor(
    readonly blockSize: number,
    { salt, adapter }: CacheKey,
    private readonly media: readonly HashedSpan[] = [],
    /** Blocks with a token from here on get answer hashes, which only a request with the same prompt can match. */
    private readonly answerStart = Number.POSITIVE_INFINITY,
  ) {
    const salted = salt === "" ? BASE_SEED : xxh3(salt, BASE_SEED);
    // Without the flipped bit, a client could give an adapter's digest as its salt and share that adapter's blocks.
    this.#seed = adapter ? xxh3(adapter, salted ^ 1n) : salted;
    this.#block = Buffer.alloc(blockSize * 4);
    this.#blockView = new DataView(this.#block.buffer);
  }

  /** Appends to `hashes` the full blocks of `tokens` that it does not cover yet. */
  extend(hashes: bigint[], tokens: ArrayLike<number>): bigint[] {
    for (let start = hashes.length * this.blockSize; start + this.blockSize <= tokens.length; start += this.blockSize) {
      let local = this.#localHash(tokens, start);
      if (start + this.blockSize > this.answerStart) local = chain(BigInt(this.answerStart), local);
      const parent = hashes.at(-1);
      hashes.push(parent === undefined ? local : chain(parent, local));
    }
    return hashes;
  }

  #localHash(tokens: ArrayLike<number>, start: number): bigint {
    for (let offset = 0; offset < this.blockSize; offset++) {
      this.#blockView.setUint32(offset * 4, tokens[start + offset]!, true);
    }
    if (this.media.length === 0) return xxh3(this.#block, this.#seed);
    const touching = this.media.filter(
      ({ offset, length }) => offset < start + this.blockSize && offset + length > start,
    );
    const mediaHashes = Buffer.alloc(8 * touching.length);
    for (const [index, { hash }] of touching.entries()) mediaHashes.writeBigUInt64LE(hash, 8 * index);
    return xxh3(Buffer.concat([this.#block, mediaHashes]), this.#seed);
  }
}

function chain(parent: bigint, local: bigint): bigint {
  pairView.setBigUint64(0, parent, true);
  pairView.setBigUint64(8, local, true);
  return xxh3(pair, BASE_SEED);
}

/** The sequence hash of every full block of `tokens`. */
export function blockHashes(
  tokens: ArrayLike<number>,
  blockSize: number,
  key: CacheKey = DEFAULT_CACHE_KEY,
  media: readonly HashedSpan[] = [],
  answerStart?: number,
): bigint[] {
  return new BlockHasher(blockSize, key, media, answerStart).extend([], tokens);
}
