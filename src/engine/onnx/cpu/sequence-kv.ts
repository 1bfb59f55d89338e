import { discardBuffers } from "../../../common/discard-buffers.js";
import { allocateKv, type SequenceShape } from "../kv-shape.js";
import { RecurrentState } from "./recurrent-state.js";

/** Growing copies everything, so it leaves this much room. The system commits that only as it is written. */
const SPARE_SHARE = 0.25;
const LEAST_SPARE_TOKENS = 128;

/** One sequence's keys and values, in the shape that attention reads and extends in place. */
export class SequenceKv {
  /** As in `SequenceShape.planes`. Each is [kv heads, capacity, head size]. */
  readonly planes: Float32Array[];
  readonly state: RecurrentState | undefined;
  capacity = 0;
  /** The tokens that count. What lies past them is overwritten, so without a `state` it may be set back. */
  length = 0;

  /** Without `blockSize` it has no blocks to save or restore. */
  constructor(
    private readonly shape: SequenceShape,
    private readonly blockSize = Infinity,
  ) {
    this.planes = shape.planes.map(() => new Float32Array(0));
    this.state = shape.stateFloats > 0 ? new RecurrentState(shape, blockSize) : undefined;
  }

  reserve(tokens: number): void {
    if (tokens <= this.capacity) return;
    const capacity = Math.ceil(tokens + Math.max(LEAST_SPARE_TOKENS, tokens * SPARE_SHARE));
    for (const [plane, { kvHeads, headSize }] of this.shape.planes.entries()) {
      const larger = allocateKv(kvHeads * capacity * headSize);
      for (let head = 0; head < kvHeads; head++) {
        larger.set(this.#run(plane, head, 0, this.length), head * capacity * headSize);
      }
      discardBuffers([this.planes[plane]!]);
      this.planes[plane] = larger;
    }
    this.capacity = capacity;
  }

  /** Copies the block that starts at `position`. */
  save(position: number, block: Float32Array): void {
    for (const [plane, start] of this.#starts()) {
      for (const [own, inBlock] of this.#pieces(plane, position, block, start)) inBlock.set(own);
    }
    this.state?.save(position + this.blockSize, block);
  }

  restore(position: number, block: Float32Array): void {
    for (const [plane, start] of this.#starts()) {
      for (const [own, inBlock] of this.#pieces(plane, position, block, start)) own.set(inBlock);
    }
    this.state?.restore(position + this.blockSize, block);
  }

  /** Saves these blocks, by position, and frees its memory. It goes plane by plane, so that little is held twice. */
  close(blocks: ReadonlyMap<number, Float32Array> = new Map()): void {
    for (const [plane, start] of this.#starts()) {
      for (const [position, block] of blocks) {
        for (const [own, inBlock] of this.#pieces(plane, position, block, start)) inBlock.set(own);
      }
      discardBuffers([this.planes[plane]!]);
    }
    this.state?.close(blocks);
  }

  /** Each plane, with where it starts in a block. */
  *#starts(): Generator<[number, number]> {
    let start = 0;
    for (const [plane, { kvHeads, headSize }] of this.shape.planes.entries()) {
      yield [plane, start];
      start += kvHeads * this.blockSize * headSize;
    }
  }

  /** Pairs each head of a plane with its place in a block, which defines `KV_LAYOUT`. */
  *#pieces(
    plane: number,
    position: number,
    block: Float32Array,
    start: number,
  ): Generator<[Float32Array, Float32Array]> {
    for (let head = 0; head < this.shape.planes[plane]!.kvHeads; head++) {
      const own = this.#run(plane, head, position, this.blockSize);
      yield [own, block.subarray(start + head * own.length, start + (head + 1) * own.length)];
    }
  }

  #run(plane: number, head: number, position: number, tokens: number): Float32Array {
    const { headSize } = this.shape.planes[plane]!;
    const start = (head * this.capacity + position) * headSize;
    return this.planes[plane]!.subarray(start, start + tokens * headSize);
  }
}
