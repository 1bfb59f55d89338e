import { allocateKv, type KvShape } from "../kv-shape.js";
import { ArenaLayout, type RowStorage } from "./arena-layout.js";

/** Floats exchanged at a time when two rows swap. */
const SWAP_FLOATS = 2 ** 14;

/** Adjacent rows of the arena, as the graph takes them. Valid until the arena is next arranged. */
export interface KvRows {
  /** Each is [rows, kv heads, capacity, head size]. */
  planes: Float32Array[];
  capacity: number;
}

/** The keys and values of running sequences, in the shape that attention reads and extends in place. */
export class KvArena extends ArenaLayout {
  readonly #memory: ArenaMemory;

  constructor(shape: KvShape, tokens: number) {
    const memory = new ArenaMemory(shape, tokens);
    super(tokens, memory);
    this.#memory = memory;
  }

  /** A view of sequences that lie side by side, given in the order of their rows. */
  rows(sequences: readonly number[]): KvRows {
    const { capacity } = this;
    const first = this.rowOf(sequences[0]!);
    const start = this.#memory.offset(first, 0, capacity);
    const end = this.#memory.offset(first + sequences.length, 0, capacity);
    return { planes: this.#memory.planes.map((plane) => plane.subarray(start, end)), capacity };
  }

  /** Copies a sequence's tokens from `position` on into `block`, as many as fill it. */
  saveBlock(sequence: number, position: number, block: Float32Array): void {
    for (const [inArena, inBlock] of this.#pieces(sequence, position, block)) inBlock.set(inArena);
  }

  restoreBlock(sequence: number, position: number, block: Float32Array): void {
    for (const [inArena, inBlock] of this.#pieces(sequence, position, block)) inArena.set(inBlock);
  }

  /** Pairs each head of each plane with its place in a block, which defines `KV_LAYOUT`. */
  *#pieces(sequence: number, position: number, block: Float32Array): Generator<[Float32Array, Float32Array]> {
    const { planes, shape } = this.#memory;
    const row = this.rowOf(sequence);
    const length = block.length / (planes.length * shape.kvHeads);
    let blockStart = 0;
    for (const plane of planes) {
      for (let head = 0; head < shape.kvHeads; head++, blockStart += length) {
        const start = this.#memory.offset(row, head, this.capacity) + position * shape.headSize;
        yield [plane.subarray(start, start + length), block.subarray(blockStart, blockStart + length)];
      }
    }
  }
}

class ArenaMemory implements RowStorage {
  readonly shape: KvShape;
  readonly planes: Float32Array[];
  readonly #scratch = new Float32Array(SWAP_FLOATS);

  constructor(shape: KvShape, tokens: number) {
    this.shape = shape;
    this.planes = Array.from({ length: 2 * shape.layers }, () => allocateKv(tokens * shape.kvHeads * shape.headSize));
  }

  offset(row: number, head: number, capacity: number): number {
    return (row * this.shape.kvHeads + head) * capacity * this.shape.headSize;
  }

  swap(first: { row: number; length: number }, second: { row: number; length: number }, capacity: number): void {
    const [short, long] = first.length < second.length ? [first, second] : [second, first];
    const shortFloats = short.length * this.shape.headSize;
    const longFloats = long.length * this.shape.headSize;
    for (const plane of this.planes) {
      for (let head = 0; head < this.shape.kvHeads; head++) {
        const shortStart = this.offset(short.row, head, capacity);
        const longStart = this.offset(long.row, head, capacity);
        this.#exchange(plane, shortStart, longStart, shortFloats);
        plane.copyWithin(shortStart + shortFloats, longStart + shortFloats, longStart + longFloats);
      }
    }
  }

  resize(lengths: readonly number[], from: number, to: number): void {
    const moves = lengths.flatMap((length, row) =>
      Array.from({ length: this.shape.kvHeads }, (_, head) => ({
        source: this.offset(row, head, from),
        target: this.offset(row, head, to),
        floats: length * this.shape.headSize,
      })),
    );
    // Growing moves everything up, so the last goes first and nothing is overwritten before it has moved.
    if (to > from) moves.reverse();
    for (const plane of this.planes) {
      for (const { source, target, floats } of moves) plane.copyWithin(target, source, source + floats);
    }
  }

  #exchange(plane: Float32Array, first: number, second: number, floats: number): void {
    for (let done = 0; done < floats; done += SWAP_FLOATS) {
      const length = Math.min(SWAP_FLOATS, floats - done);
      this.#scratch.set(plane.subarray(first + done, first + done + length));
      plane.copyWithin(first + done, second + done, second + done + length);
      plane.set(this.#scratch.subarray(0, length), second + done);
    }
  }
}
