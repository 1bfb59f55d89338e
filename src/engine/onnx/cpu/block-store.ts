import type { CacheShape } from "../../model-runner.js";
import { allocateKv, type KvShape, kvBytesPerToken } from "../kv-shape.js";

/** A large pool is more than one typed array can hold. */
const SLAB_FLOATS = 2 ** 26;

/** The memory behind the block pool's slots. Each block is one contiguous run in `KV_LAYOUT`, ready to be sent. */
export class BlockStore {
  readonly #blockCount: number;
  readonly #blockFloats: number;
  readonly #blocksPerSlab: number;
  readonly #slabs: Float32Array[] = [];

  constructor(shape: KvShape, { blockSize, blockCount }: CacheShape) {
    this.#blockCount = blockCount;
    this.#blockFloats = (blockSize * kvBytesPerToken(shape)) / Float32Array.BYTES_PER_ELEMENT;
    this.#blocksPerSlab = Math.ceil(SLAB_FLOATS / this.#blockFloats);
    for (let slot = 0; slot < blockCount; slot += this.#blocksPerSlab) {
      this.#slabs.push(allocateKv(Math.min(this.#blocksPerSlab, blockCount - slot) * this.#blockFloats));
    }
  }

  /** A view of the slot's memory, to read or to write. */
  block(slot: number): Float32Array {
    if (!(slot >= 0 && slot < this.#blockCount)) {
      throw new RangeError(`a slot must be from 0 to ${this.#blockCount - 1}, got ${slot}`);
    }
    const start = (slot % this.#blocksPerSlab) * this.#blockFloats;
    return this.#slabs[Math.floor(slot / this.#blocksPerSlab)]!.subarray(start, start + this.#blockFloats);
  }
}
