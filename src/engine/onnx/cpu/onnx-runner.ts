import type { CacheShape, Chunk, ModelRunner, NextToken } from "../../model-runner.js";
import type { ConvertedModel } from "../convert/convert.js";
import { mediaRowsOf } from "../media-rows.js";
import { endOf, type Picks, useLogits, wantedOf } from "../wanted-logits.js";
import { BlockStore } from "./block-store.js";
import { DecoderSession, type SessionOptions } from "./decoder-session.js";
import { KvArena } from "./kv-arena.js";

export interface OnnxRunnerOptions extends SessionOptions {
  model: ConvertedModel;
  cache: CacheShape;
  maxSequences: number;
  /** The tokenizer's size. Any ids of the output head from here up are padding, and are never picked. */
  sampledVocabSize: number;
}

/**
 * Runs a converted model with its cache in host memory. Running sequences live in an arena that attention extends in
 * place. Each block is copied out to the pool as it fills, and back in when a later sequence starts with it.
 * A step blocks its thread while it computes.
 */
export class OnnxRunner implements ModelRunner {
  readonly cache: CacheShape;
  readonly #arena: KvArena;
  readonly #pool: BlockStore;

  private constructor(
    private readonly session: DecoderSession,
    private readonly options: OnnxRunnerOptions,
  ) {
    const { model, cache } = options;
    this.cache = cache;
    this.#arena = new KvArena(model.architecture, cache.blockCount * cache.blockSize);
    this.#pool = new BlockStore(model.architecture, cache);
  }

  static async create(options: OnnxRunnerOptions): Promise<OnnxRunner> {
    const session = new DecoderSession(options.model, options);
    try {
      return new OnnxRunner(session, options);
    } catch (error) {
      session.close();
      throw error;
    }
  }

  fits(sequences: number, longest: number): boolean {
    return sequences <= this.options.maxSequences && this.#arena.fits(sequences, longest);
  }

  async step(chunks: readonly Chunk[]): Promise<NextToken[]> {
    const arena = this.#arena;
    for (const chunk of chunks) this.#checkContinues(chunk);
    const starting = chunks.filter(({ sequence }) => arena.lengthOf(sequence) === undefined);
    const decoding = chunks.filter(({ tokens }) => tokens.length === 1);
    arena.arrange(
      chunks.map((chunk) => ({ sequence: chunk.sequence, length: endOf(chunk) })),
      decoding.map(({ sequence }) => sequence),
    );
    for (const chunk of starting) this.#restorePrefix(chunk);

    // Attention takes rows of different lengths together only when each brings one token.
    const batches = chunks.filter(({ tokens }) => tokens.length > 1).map((chunk) => [chunk]);
    if (decoding.length > 0) batches.push(decoding.sort((a, b) => arena.rowOf(a.sequence) - arena.rowOf(b.sequence)));
    const picks: Picks = new Map();
    for (const batch of batches) this.#run(batch, picks);

    for (const chunk of chunks) this.#saveFilledBlocks(chunk);
    return chunks.map(({ sequence }) => picks.get(sequence));
  }

  block(slot: number): Uint8Array {
    const { buffer, byteOffset, byteLength } = this.#pool.block(slot);
    return new Uint8Array(buffer, byteOffset, byteLength);
  }

  release(sequence: number): void {
    this.#arena.release(sequence);
  }

  async close(): Promise<void> {
    this.session.close();
  }

  /** A gap would have attention read another sequence's leftovers, and give wrong text without an error. */
  #checkContinues({ sequence, position }: Chunk): void {
    const expected = this.#arena.lengthOf(sequence) ?? position - (position % this.cache.blockSize);
    if (position !== expected) throw new RangeError(`sequence ${sequence} must go on at ${expected}, got ${position}`);
  }

  #run(batch: readonly Chunk[], picks: Picks): void {
    const wanted = wantedOf(batch);
    const logits = this.session.forward({
      kv: this.#arena.rows(batch.map(({ sequence }) => sequence)),
      positions: batch.map(({ position }) => position),
      tokens: batch.flatMap(({ tokens }) => tokens),
      wanted: wanted.map(({ index }) => index),
      media: mediaRowsOf(batch, this.options.model.architecture.hiddenSize),
    });
    for (const [order, token] of wanted.entries()) {
      useLogits(token, logits[order]!.subarray(0, this.options.sampledVocabSize), picks);
    }
  }

  #restorePrefix({ sequence, position, slots }: Chunk): void {
    const { blockSize } = this.cache;
    for (let block = 0; block < position / blockSize; block++) {
      this.#arena.restoreBlock(sequence, block * blockSize, this.#pool.block(slots[block]!));
    }
  }

  #saveFilledBlocks(chunk: Chunk): void {
    const { blockSize } = this.cache;
    const filled = Math.floor(endOf(chunk) / blockSize);
    for (let block = Math.floor(chunk.position / blockSize); block < filled; block++) {
      this.#arena.saveBlock(chunk.sequence, block * blockSize, this.#pool.block(chunk.slots[block]!));
    }
  }
}
