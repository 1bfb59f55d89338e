import type { Chunk } from "../model-runner.js";

/** Embeddings that replace those of a pass's tokens, from `index` on. */
export interface MediaRows {
  /** An index into the pass's tokens, counted across its rows. */
  index: number;
  embeddings: Float32Array;
}

/** The parts of each chunk's spans that its tokens cover, for a pass over the chunks' tokens end to end. No copies. */
export function mediaRowsOf(batch: readonly Chunk[], hiddenSize: number): MediaRows[] {
  const rows: MediaRows[] = [];
  let first = 0;
  for (const { position, tokens, media = [] } of batch) {
    for (const { offset, length, embeddings } of media) {
      const start = Math.max(offset, position);
      const end = Math.min(offset + length, position + tokens.length);
      if (start >= end) continue;
      if (embeddings.length !== length * hiddenSize) {
        throw new RangeError(
          `a span of ${length} tokens needs ${length * hiddenSize} values, got ${embeddings.length}`,
        );
      }
      const covered = embeddings.subarray((start - offset) * hiddenSize, (end - offset) * hiddenSize);
      rows.push({ index: first + start - position, embeddings: covered });
    }
    first += tokens.length;
  }
  return rows;
}

/** Lays the rows out as the graph takes them: their values end to end, and each one's place in the one row. */
export function packMediaRows(
  media: readonly MediaRows[],
  hiddenSize: number,
): { count: number; places: BigInt64Array; values: Float32Array } {
  const count = media.reduce((sum, { embeddings }) => sum + embeddings.length / hiddenSize, 0);
  const places = new BigInt64Array(2 * count);
  const values = new Float32Array(count * hiddenSize);
  let packed = 0;
  for (const { index, embeddings } of media) {
    values.set(embeddings, packed * hiddenSize);
    for (let token = index; token < index + embeddings.length / hiddenSize; token++, packed++) {
      places[2 * packed + 1] = BigInt(token);
    }
  }
  return { count, places, values };
}
