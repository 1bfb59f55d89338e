// docs/reference/routing/kv-tiers.md describes this format.
import { createHash, randomUUID } from "node:crypto";
import { open, rename, rm, writeFile } from "node:fs/promises";
import { blockChecksum } from "../../kv/block-checksum.js";
import type { CacheKey } from "../../kv/cache-key.js";

/** It is in the folder's name and in each file. A change that an older reader would misread needs a new one. */
export const FORMAT_VERSION = 1;
export const HEADER_BYTES = 32;

/** A 64-bit hash can be made to collide, so the header names the salt and the adapter by a cryptographic one. */
function headerOf(hash: bigint, { salt, adapter = "" }: CacheKey, data: Uint8Array): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  header.write("STKV");
  header.writeUInt32LE(FORMAT_VERSION, 4);
  header.writeBigUInt64LE(blockChecksum(hash, data), 8);
  createHash("sha256")
    .update(JSON.stringify([salt, adapter]))
    .digest()
    .copy(header, 16);
  return header;
}

/** Readers see the whole file or none. It is not flushed, since the checksum shows what a power cut has torn. */
export async function writeBlockFile(path: string, hash: bigint, key: CacheKey, data: Uint8Array): Promise<void> {
  const partial = `${path}.${randomUUID()}`;
  try {
    await writeFile(partial, [headerOf(hash, key, data), data], { mode: 0o600 });
    await rename(partial, path);
  } catch (error) {
    await rm(partial, { force: true });
    throw error;
  }
}

/** Undefined if the file does not hold that block of that key, intact. Throws if it cannot be read. */
export async function readBlockFile(
  path: string,
  hash: bigint,
  key: CacheKey,
  blockBytes: number,
): Promise<Uint8Array | undefined> {
  const file = await open(path);
  try {
    const [header, data] = [Buffer.alloc(HEADER_BYTES), new Uint8Array(blockBytes)];
    const { bytesRead } = await file.readv([header, data]);
    return bytesRead === HEADER_BYTES + blockBytes && header.equals(headerOf(hash, key, data)) ? data : undefined;
  } finally {
    await file.close();
  }
}
