import assert from "node:assert/strict";
import { type Batch, MOST_ROWS, SLAB, slabLength } from "../../../../src/engine/onnx/cuda/batch.js";
import type { PagedDevice } from "../../../../src/engine/onnx/cuda/cuda-runner.js";
import { mix32 } from "../../../../src/engine/sampling/sampler.js";

export const VOCABULARY = 50;
/** A token whose keys are not numbers. */
export const POISON = 99;

/** The "model": every token of the context, and its place, decides the next. */
export function nextToken(context: readonly number[]): number {
  if (context.includes(POISON)) return -1;
  return (context.reduce((hash, token) => mix32(hash + token + 1), 0) >>> 0) % VOCABULARY;
}

/**
 * A GPU whose cache holds the tokens themselves. It reads nothing but the slab, and does its work as late as a real one
 * may, so a slab that is packed too soon or a wrong page gives wrong tokens.
 */
export class FakePagedDevice implements PagedDevice {
  readonly shape;
  readonly pool;
  readonly batches: Batch[] = [];
  copies = 0;
  readonly #cache: Int32Array;
  readonly #slabs: Int32Array[];
  readonly #queue: (() => void)[] = [];
  readonly #picks = new Int32Array(MOST_ROWS);

  constructor({ blockSize, blockCount, pageBlocks }) {
    const pages = blockCount / pageBlocks;
    this.shape = { blockSize, pageBlocks, width: pages, sparePage: pages, hiddenSize: 1, sampledVocabSize: VOCABULARY };
    this.#cache = new Int32Array((blockCount + pageBlocks) * blockSize);
    this.#slabs = [0, 1].map(() => new Int32Array(slabLength(this.shape)));
    const tokensIn = (slot, count = 1) => this.#cache.subarray(slot * blockSize, (slot + count) * blockSize);
    this.pool = {
      blockBytes: 4 * blockSize,
      copy: ({ from, to, count }) => {
        this.copies++;
        this.#queue.push(() => tokensIn(to, count).set(tokensIn(from, count)));
      },
      cleanPage: (slot) => {
        const page = tokensIn(slot, pageBlocks);
        this.#queue.push(() => page.set(page.map((token) => (token === POISON ? 0 : token))));
      },
      read: async (slots) => {
        this.#work();
        return slots.map((slot) => new Uint8Array(tokensIn(slot).slice().buffer));
      },
      write: async (blocks) => {
        for (const { slot, bytes, copy } of blocks) {
          if (copy) this.pool.copy(copy);
          this.#queue.push(() => tokensIn(slot).set(new Int32Array(bytes.slice().buffer)));
        }
        this.#work();
      },
    };
  }

  nextSlab() {
    return this.#slabs.reverse()[0];
  }

  launch(batch) {
    const [slab] = this.#slabs;
    let picks: Int32Array;
    this.batches.push(batch);
    this.#queue.push(() => {
      this.#forward(batch, slab);
      picks = this.#picks.slice();
    });
    return () => {
      this.#work(() => picks !== undefined);
      return picks;
    };
  }

  logits(row) {
    this.#work();
    return Float32Array.from({ length: VOCABULARY }, (_, id) =>
      this.#picks[row] < 0 ? NaN : +(id === this.#picks[row]),
    );
  }

  close() {}

  #work(isDone = () => false) {
    while (this.#queue.length > 0 && !isDone()) this.#queue.shift()();
  }

  #forward({ rows, tokens, logitRows, bounds, feedsPicks }, slab) {
    const { width, blockSize, pageBlocks } = this.shape;
    const pageSize = blockSize * pageBlocks;
    const placeOf = (row, position) =>
      slab[SLAB.pages + row * width + Math.floor(position / pageSize)] * pageSize + (position % pageSize);
    const rowOf = [];
    assert.equal(slab[SLAB.starts + rows], tokens);
    for (let row = 0; row < rows; row++) {
      const [start, end] = slab.subarray(SLAB.starts + row);
      const first = slab[SLAB.positions + row];
      assert.ok(end - start <= bounds[0] && first + end - start <= bounds[1], "a row is past the bounds");
      for (let index = start; index < end; index++) {
        const token = slab[SLAB.tokens + index];
        assert.equal(slab[SLAB.tokenPositions + index], first + index - start);
        assert.ok(token >= 0 || feedsPicks);
        this.#cache[placeOf(row, first + index - start)] = token < 0 ? Math.max(this.#picks[-1 - token], 0) : token;
        rowOf[index] = row;
      }
    }
    for (const [row, index] of slab.subarray(SLAB.wanted, SLAB.wanted + logitRows).entries()) {
      const length = slab[SLAB.tokenPositions + index] + 1;
      this.#picks[row] = nextToken(Array.from({ length }, (_, at) => this.#cache[placeOf(rowOf[index], at)]));
    }
  }
}
