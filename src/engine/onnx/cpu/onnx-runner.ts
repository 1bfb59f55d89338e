import type { CacheShape, Chunk, ModelRunner, StepResult } from "../../model-runner.js";
import type { ConvertedModel } from "../convert/convert.js";
import { type SequenceShape, sequenceShapeOf } from "../kv-shape.js";
import { mediaRowsOf } from "../media-rows.js";
import { endOf, type Picks, useLogits, verifyDraft, wantedOf } from "../wanted-logits.js";
import { BlockStore } from "./block-store.js";
import { type Decoder, DecoderSession, type SessionOptions } from "./decoder-session.js";
import { SequenceKv } from "./sequence-kv.js";

export interface OnnxRunnerOptions extends SessionOptions {
  model: ConvertedModel;
  cache: CacheShape;
  maxSequences: number;
  /** The tokenizer's size. Any ids of the output head from here up are padding, and are never picked. */
  sampledVocabSize: number;
}

/**
 * Runs a converted model with its cache in host memory. Each running sequence has its keys and values side by side, as
 * attention needs them. A step is one pass, and blocks its thread while it computes.
 */
export class OnnxRunner implements ModelRunner {
  readonly cache: CacheShape;
  readonly blocks: BlockStore;
  readonly #shape: SequenceShape;
  readonly #sequences = new Map<number, { kv: SequenceKv; lastPosition: number }>();

  constructor(
    private readonly options: OnnxRunnerOptions,
    private readonly decoder: Decoder = new DecoderSession(options.model, options),
  ) {
    this.cache = options.cache;
    this.#shape = sequenceShapeOf(options.model.spec);
    this.blocks = new BlockStore(this.#shape, options.cache.blockSize);
  }

  fits(sequences: number, blocks: number): boolean {
    return sequences <= this.options.maxSequences && blocks <= this.cache.blockCount;
  }

  async step(chunks: readonly Chunk[]): Promise<StepResult[]> {
    const { model, sampledVocabSize } = this.options;
    const kvOf = new Map(chunks.map((chunk) => [chunk, this.#open(chunk)]));
    const batch = chunks.toSorted(byAdapter);
    const rows = batch.map((chunk) => ({ ...chunk, kv: kvOf.get(chunk)! }));
    const wanted = wantedOf(batch);
    const media = mediaRowsOf(batch, model.architecture.hiddenSize);
    const logits = this.decoder
      .forward({ rows, wanted: wanted.map(({ index }) => index), media })
      .map((row) => row.subarray(0, sampledVocabSize));
    const picks: Picks = new Map();
    for (const [row, token] of wanted.entries()) if (!token.chunk.drafted) useLogits(token, logits[row]!, picks);
    return chunks.map((chunk) => {
      const own = (_: unknown, row: number): boolean => wanted[row]!.chunk === chunk;
      const verified = chunk.drafted ? verifyDraft(chunk, logits.filter(own)) : undefined;
      this.#keep(chunk, kvOf.get(chunk)!, verified ? chunk.position + verified.length : endOf(chunk));
      return verified ?? picks.get(chunk.sequence);
    });
  }

  discard(slot: number): void {
    this.blocks.discard(slot);
  }

  release(sequence: number): void {
    const kv = this.#sequences.get(sequence)?.kv;
    if (kv) this.blocks.retire(kv);
    this.#sequences.delete(sequence);
  }

  async close(): Promise<void> {
    this.decoder.close();
  }

  #open({ sequence, position, slots }: Chunk): SequenceKv {
    const { blockSize } = this.cache;
    const open = this.#sequences.get(sequence);
    // A gap would have attention read what the memory held before, and give wrong text without an error.
    const expected = open?.kv.length ?? position - (position % blockSize);
    if (position !== expected) throw new RangeError(`sequence ${sequence} must go on at ${expected}, got ${position}`);
    const kv = open?.kv ?? new SequenceKv(this.#shape, blockSize);
    this.#sequences.set(sequence, { kv, lastPosition: position });
    if (open) {
      // If a block that the last chunk filled was cached already, the scheduler has put that slot in its place.
      for (let block = Math.floor(open.lastPosition / blockSize); (block + 1) * blockSize <= position; block++) {
        this.blocks.join(slots[block]!, kv, block * blockSize);
      }
      return kv;
    }
    kv.reserve(slots.length * blockSize);
    this.blocks.restore(kv, slots.slice(0, position / blockSize));
    return kv;
  }

  /** Ends the sequence at `end`, and notes the blocks that the chunk has filled. */
  #keep({ position, slots }: Chunk, kv: SequenceKv, end: number): void {
    const { blockSize } = this.cache;
    kv.length = end;
    for (let block = Math.floor(position / blockSize); (block + 1) * blockSize <= end; block++) {
      this.blocks.add(slots[block]!, kv, block * blockSize);
    }
  }
}

/** Neighbours with one adapter share its calls. */
function byAdapter({ adapter: first }: Chunk, { adapter: second }: Chunk): number {
  return (first?.digest ?? "").localeCompare(second?.digest ?? "");
}
