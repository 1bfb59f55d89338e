import { discardBuffers } from "../../../common/discard-buffers.js";
import { allocateKv, type SequenceShape } from "../kv-shape.js";

/** One sequence's state in a hybrid model's linear layers, with a checkpoint of it at the end of each block. */
export class RecurrentState {
  /** As in `SequenceShape.states`. */
  readonly parts: Float32Array[] = [];
  readonly #all: Float32Array;
  /** By the count of tokens before them. */
  readonly #checkpoints = new Map<number, Float32Array>();

  constructor(
    { states, stateFloats }: SequenceShape,
    private readonly interval: number,
  ) {
    this.#all = allocateKv(stateFloats).fill(0);
    let start = 0;
    for (const { floats } of states) {
      this.parts.push(this.#all.subarray(start, start + floats));
      start += floats;
    }
  }

  /** Has `update` take a part through these tokens, in runs that stop wherever a checkpoint is due. */
  advance(part: number, position: number, length: number, update: (skipped: number, count: number) => void): void {
    for (let at = position; at < position + length; ) {
      const count = Math.min(position + length - at, this.interval - (at % this.interval));
      update(at - position, count);
      at += count;
      if (at % this.interval > 0) continue;
      const own = this.parts[part]!;
      this.#checkpointAt(at).set(own, own.byteOffset / own.BYTES_PER_ELEMENT);
    }
  }

  /** Copies the checkpoint after so many tokens to the end of `block`. */
  save(end: number, block: Float32Array): void {
    block.set(this.#checkpoints.get(end)!, block.length - this.#all.length);
  }

  /** Goes on from the checkpoint at the end of `block`. */
  restore(end: number, block: Float32Array): void {
    const checkpoint = block.subarray(block.length - this.#all.length);
    this.#checkpointAt(end).set(checkpoint);
    this.#all.set(checkpoint);
  }

  /** Saves the checkpoints of these blocks, by position, and frees its memory. */
  close(blocks: ReadonlyMap<number, Float32Array>): void {
    for (const [end, checkpoint] of this.#checkpoints) {
      const block = blocks.get(end - this.interval);
      if (block) this.save(end, block);
      discardBuffers([checkpoint]);
    }
    discardBuffers([this.#all]);
  }

  #checkpointAt(end: number): Float32Array {
    if (!this.#checkpoints.has(end)) this.#checkpoints.set(end, allocateKv(this.#all.length));
    return this.#checkpoints.get(end)!;
  }
}
