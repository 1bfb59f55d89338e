import { startXxh3 } from "../common/xxhash.js";

/** Seeded with the block's sequence hash, so that an intact block sent under another block's hash fails too. */
export function blockChecksum(hash: bigint, data: Uint8Array): bigint {
  return startXxh3(hash).update(data).digest();
}
