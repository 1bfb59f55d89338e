import { xxh3 } from "@node-rs/xxhash";

/** Seeded with the block's sequence hash, so that good bytes under the wrong name fail too. */
export function blockChecksum(hash: bigint, data: Uint8Array): bigint {
  return xxh3.xxh64(data, hash);
}
