import { discardBuffers } from "../../../common/discard-buffers.js";
import type { BlockCopier, BlockWrite } from "../../model-runner.js";
import { allocateKv, blockBytesOf, type SequenceShape } from "../kv-shape.js";
import type { SequenceKv } from "./sequence-kv.js";

/** A block is in the running sequences that have it, at this position. Only when there are none has it memory of its own. */
type Home = Float32Array | { position: number; sequences: Set<SequenceKv> };

/** Where the block of each of the pool's slots is. A slot that is empty takes no memory. */
export class BlockStore implements BlockCopier {
  readonly blockBytes: number;
  readonly #homes = new Map<number, Home>();
  readonly #slotsOf = new Map<SequenceKv, number[]>();

  constructor(
    shape: SequenceShape,
    private readonly blockSize: number,
  ) {
    this.blockBytes = blockBytesOf(shape, blockSize);
  }

  /** The blocks that have memory of their own. */
  get storedBlocks(): number {
    return [...this.#homes.values()].filter((home) => home instanceof Float32Array).length;
  }

  async read(slots: readonly number[]): Promise<Uint8Array<ArrayBuffer>[]> {
    return slots.map((slot) => new Uint8Array(this.#copy(slot, this.#newBlock()).buffer));
  }

  async write(blocks: readonly BlockWrite[]): Promise<void> {
    for (const { slot, bytes } of blocks) {
      const block = this.#newBlock();
      new Uint8Array(block.buffer).set(bytes);
      this.discard(slot);
      this.#homes.set(slot, block);
    }
  }

  /** Makes these slots' blocks the start of an empty sequence, which has room for them. */
  restore(kv: SequenceKv, slots: readonly number[]): void {
    let scratch: Float32Array | undefined;
    for (const slot of slots) {
      const home = this.#homeOf(slot);
      if (!(home instanceof Float32Array)) scratch = this.#copy(slot, scratch ?? this.#newBlock());
      kv.restore(kv.length, home instanceof Float32Array ? home : scratch!);
      this.join(slot, kv, kv.length);
      kv.length += this.blockSize;
    }
    if (scratch) discardBuffers([scratch]);
  }

  /** The slot's block is now the one at this position of a running sequence. */
  add(slot: number, kv: SequenceKv, position: number): void {
    this.discard(slot);
    this.#homes.set(slot, { position, sequences: new Set([kv]) });
    this.#note(slot, kv);
  }

  /** A running sequence has the slot's block too, at this position, so it needs no memory of its own. */
  join(slot: number, kv: SequenceKv, position: number): void {
    const home = this.#homeOf(slot);
    if (home instanceof Float32Array) {
      this.add(slot, kv, position);
    } else if (!home.sequences.has(kv)) {
      home.sequences.add(kv);
      this.#note(slot, kv);
    }
  }

  discard(slot: number): void {
    const home = this.#homes.get(slot);
    if (home instanceof Float32Array) discardBuffers([home]);
    this.#homes.delete(slot);
  }

  /** Frees a sequence's memory, and keeps the blocks that only it has. */
  retire(kv: SequenceKv): void {
    const kept = new Map<number, Float32Array>();
    for (const slot of this.#slotsOf.get(kv) ?? []) {
      const home = this.#homes.get(slot);
      if (!home || home instanceof Float32Array || !home.sequences.delete(kv) || home.sequences.size > 0) continue;
      kept.set(home.position, this.#newBlock());
      this.#homes.set(slot, kept.get(home.position)!);
    }
    this.#slotsOf.delete(kv);
    kv.close(kept);
  }

  #note(slot: number, kv: SequenceKv): void {
    if (!this.#slotsOf.has(kv)) this.#slotsOf.set(kv, []);
    this.#slotsOf.get(kv)!.push(slot);
  }

  #copy<Block extends Float32Array>(slot: number, to: Block): Block {
    const home = this.#homeOf(slot);
    if (home instanceof Float32Array) to.set(home);
    else home.sequences.values().next().value!.save(home.position, to);
    return to;
  }

  #homeOf(slot: number): Home {
    const home = this.#homes.get(slot);
    if (!home) throw new RangeError(`slot ${slot} has no block`);
    return home;
  }

  #newBlock(): Float32Array<ArrayBuffer> {
    return allocateKv(this.blockBytes / Float32Array.BYTES_PER_ELEMENT);
  }
}
