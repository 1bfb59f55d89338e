import { xxh3 } from "@node-rs/xxhash";

/** Seeded with the block's sequence hash, so that an intact block sent under another block's hash fails too. */
export function blockChecksum(hash: bigint, data: Uint8Array): bigint {
  // The one-shot function copies its input first, and is ten times slower on a block.
  return xxh3.Xxh3.withSeed(hash).update(data).digest();
}
