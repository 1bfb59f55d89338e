import type { MessageInitShape } from "@bufbuild/protobuf";
import { invalid } from "../common/stator-error.js";
import type { Embeddings, EmbeddingsSchema } from "../gen/stator/v1/generate_pb.js";

/** A run of a prompt's placeholder tokens, and the embeddings that take their place. */
export interface MediaSpan {
  /** The index of its first token. */
  offset: number;
  /** How many tokens it covers. */
  length: number;
  /** Stands for the embeddings in the hashes of the blocks that it touches. */
  hash: bigint;
  /** A row of the model's hidden size for each token. */
  embeddings: Float32Array;
}

export function spansToWire(spans: readonly MediaSpan[]): MessageInitShape<typeof EmbeddingsSchema>[] {
  return spans.map(({ offset, length, hash, embeddings }) => ({
    offset,
    tokenCount: length,
    hash,
    data: bytesOf(embeddings),
  }));
}

/** Refuses spans that would break the engine. A `rowSize` of 0 takes rows of any size. */
export function spansFromWire(spans: readonly Embeddings[], rowSize: number): MediaSpan[] {
  let end = 0;
  return spans.map(({ offset, tokenCount: length, hash, data }, index) => {
    const field = `embeddings[${index}]`;
    if (offset < end || length === 0)
      throw invalid(`${field}.offset`, `must be at least ${end}, with some tokens`, offset);
    end = offset + length;
    const size = length * rowSize * Float32Array.BYTES_PER_ELEMENT;
    if (rowSize > 0 && data.length !== size) throw invalid(`${field}.data`, `must have ${size} bytes`, data.length);
    const embeddings = floatsOf(data);
    // The square of a larger value overflows in the model's first norm, and NaN logits would fail every request.
    const wild = embeddings.find((value) => !(Math.abs(value) < 1e15));
    if (wild !== undefined) throw invalid(`${field}.data`, "must hold values below 1e15", wild);
    return { offset, length, hash, embeddings };
  });
}

export function bytesOf({ buffer, byteOffset, byteLength }: Float32Array): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength);
}

/** A copy, since bytes inside a message need not be aligned. */
export function floatsOf(bytes: Uint8Array): Float32Array {
  return new Float32Array(new Uint8Array(bytes).buffer, 0, bytes.length >> 2);
}
