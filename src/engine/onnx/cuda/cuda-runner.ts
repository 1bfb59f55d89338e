import type { BlockCopier, BlockCopy, CacheShape, Chunk, ModelRunner, NextToken } from "../../model-runner.js";
import { BrokenLogits } from "../../sampling/sampler.js";
import { planPasses } from "../gpu/passes.js";
import { type Picks, useLogits } from "../wanted-logits.js";
import { type Batch, type BatchShape, MOST_ROWS, MOST_TOKENS, packBatch } from "./batch.js";

const LIMITS = { tokens: MOST_TOKENS, logits: MOST_ROWS, context: Infinity, pads: false };

/** All that a runner asks of a GPU. Work is queued, and is done in the order of the calls. */
export interface PagedDevice {
  readonly shape: BatchShape;
  readonly pool: PagedPool;
  /** The memory to pack the next batch into. It may be that of the batch before the last. */
  nextSlab(): Int32Array;
  /** Queues the batch that is in the last slab. The returned function waits for its picks, with -1 for a broken row. */
  launch(batch: Batch): () => Int32Array;
  /** A row of the last batch's logits, good until the next call. */
  logits(row: number): Float32Array;
  close(): void;
}

export interface PagedPool extends BlockCopier {
  copy(copy: BlockCopy): void;
  /** Replaces with 0 whatever is not a finite number in this slot's page. */
  cleanPage(slot: number): void;
}

/** Runs steps on a GPU whose attention works on the pool's own pages, and which picks the tokens itself. */
export class CudaRunner implements ModelRunner {
  readonly blocks: BlockCopier;
  /** By sequence, as `packBatch` takes them. */
  #lastPicks = new Map<number, number>();

  constructor(
    private readonly device: PagedDevice,
    readonly cache: CacheShape,
    private readonly maxSequences: number,
  ) {
    this.blocks = device.pool;
  }

  fits(sequences: number): boolean {
    return sequences <= this.maxSequences;
  }

  async step(chunks: readonly Chunk[]): Promise<NextToken[]> {
    return this.launch(chunks)();
  }

  launch(chunks: readonly Chunk[]): () => NextToken[] {
    const { device } = this;
    for (const { copy } of chunks) if (copy) device.pool.copy(copy);
    const passes = planPasses(chunks, LIMITS);
    const picks: Picks = new Map();
    let finish = (): void => {};
    // The GPU keeps the picks of one pass, so a step of several must know those of the last step on the host.
    if (passes.length > 1) this.#finishLast();
    const lastPicks = this.#lastPicks;
    const lastPick = (sequence: number): number => lastPicks.get(sequence)!;
    const ownPicks = new Map<number, number>();
    for (const pass of passes) {
      finish();
      const batch = packBatch(pass, device.shape, device.nextSlab(), lastPick);
      for (const [row, { chunk }] of batch.wanted.entries()) ownPicks.set(chunk.sequence, -1 - row);
      finish = this.#finisher(batch, device.launch(batch), picks, ownPicks);
    }
    this.#lastPicks = ownPicks;
    this.#finishLast = finish;
    return () => {
      finish();
      return chunks.map(({ sequence }) => picks.get(sequence));
    };
  }

  release(): void {}

  async close(): Promise<void> {
    this.device.close();
  }

  #finishLast = (): void => {};

  /** Gives the function that waits for a pass and takes its result. Later calls of it do nothing. */
  #finisher({ wanted }: Batch, wait: () => Int32Array, picks: Picks, known: Map<number, number>): () => void {
    let isFinished = false;
    return () => {
      if (isFinished) return;
      isFinished = true;
      const picked = wait();
      for (const [row, token] of wanted.entries()) {
        const { sequence, steering, slots } = token.chunk;
        const pick = picked[row]!;
        known.set(sequence, Math.max(pick, 0));
        if (steering) useLogits(token, this.device.logits(row), picks);
        else picks.set(sequence, pick < 0 ? new BrokenLogits(Number.NaN) : pick);
        if (pick < 0) this.#clean(slots);
      }
    };
  }

  /** Attention may multiply what lies past a row's end by zero, so a NaN would break a page's next sequence too. */
  #clean(slots: readonly number[]): void {
    const { pool, shape } = this.device;
    for (let block = 0; block < slots.length; block += shape.pageBlocks) pool.cleanPage(slots[block]!);
  }
}
