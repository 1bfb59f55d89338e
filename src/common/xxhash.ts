import { nativeLibrary } from "./native.js";

const library = nativeLibrary<typeof import("@node-rs/xxhash")>("@node-rs/xxhash");

/** The 64-bit XXH3 hash. */
export function xxh3(input: string | Uint8Array, seed: bigint): bigint {
  return library().xxh3.xxh64(input, seed);
}

/** The same, a piece at a time. It is ten times faster on a large input too, which `xxh3` copies first. */
export function startXxh3(seed = 0n): import("@node-rs/xxhash").xxh3.Xxh3 {
  return library().xxh3.Xxh3.withSeed(seed);
}
