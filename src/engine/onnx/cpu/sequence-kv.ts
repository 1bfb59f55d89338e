import { discardBuffers } from "../../../common/discard-buffers.js";
import { allocateKv, type KvShape } from "../kv-shape.js";

/** Growing copies everything, so it leaves this much room. The system commits that only as it is written. */
const SPARE_SHARE = 0.25;
const LEAST_SPARE_TOKENS = 128;

/** One sequence's keys and values, in the shape that attention reads and extends in place. */
export class SequenceKv {
  /** Each is [kv heads, capacity, head size]. */
  readonly planes: Float32Array[];
  capacity = 0;
  /** The tokens that count. What lies past them is overwritten. */
  length = 0;

  constructor(private readonly shape: KvShape) {
    this.planes = Array.from({ length: 2 * shape.layers }, () => new Float32Array(0));
  }

  reserve(tokens: number): void {
    if (tokens <= this.capacity) return;
    const { kvHeads, headSize } = this.shape;
    const capacity = Math.ceil(tokens + Math.max(LEAST_SPARE_TOKENS, tokens * SPARE_SHARE));
    for (const [index, plane] of this.planes.entries()) {
      const larger = allocateKv(kvHeads * capacity * headSize);
      for (let head = 0; head < kvHeads; head++) {
        larger.set(this.#run(plane, head, 0, this.length), head * capacity * headSize);
      }
      discardBuffers([plane]);
      this.planes[index] = larger;
    }
    this.capacity = capacity;
  }

  /** Copies the tokens from `position` on into `block`, as many as fill it. */
  save(position: number, block: Float32Array): void {
    for (const plane of this.planes.keys()) {
      for (const [own, inBlock] of this.#pieces(plane, position, block)) inBlock.set(own);
    }
  }

  restore(position: number, block: Float32Array): void {
    for (const plane of this.planes.keys()) {
      for (const [own, inBlock] of this.#pieces(plane, position, block)) own.set(inBlock);
    }
  }

  /** Saves these blocks, by position, and frees its memory. It goes plane by plane, so that little is held twice. */
  close(blocks: ReadonlyMap<number, Float32Array> = new Map()): void {
    for (const [index, plane] of this.planes.entries()) {
      for (const [position, block] of blocks) {
        for (const [own, inBlock] of this.#pieces(index, position, block)) inBlock.set(own);
      }
      discardBuffers([plane]);
    }
  }

  /** Pairs each head of a plane with its place in a block, which defines `KV_LAYOUT`. */
  *#pieces(plane: number, position: number, block: Float32Array): Generator<[Float32Array, Float32Array]> {
    const { kvHeads, headSize } = this.shape;
    const floats = block.length / (this.planes.length * kvHeads);
    for (let head = 0; head < kvHeads; head++) {
      const start = (plane * kvHeads + head) * floats;
      yield [this.#run(this.planes[plane]!, head, position, floats / headSize), block.subarray(start, start + floats)];
    }
  }

  #run(plane: Float32Array, head: number, position: number, tokens: number): Float32Array {
    const start = (head * this.capacity + position) * this.shape.headSize;
    return plane.subarray(start, start + tokens * this.shape.headSize);
  }
}
