// What the packed graph's operators know of a pass.
import { koffi } from "../../../common/native.js";
import type { NodeTensors } from "../c-api/custom-op.js";
import type { TensorView } from "../c-api/tensor-values.js";
import { DataType } from "../convert/graph-builder.js";
import type { SequenceKv } from "./sequence-kv.js";

const FLOAT_BYTES = Float32Array.BYTES_PER_ELEMENT;

/** Tokens of one sequence that attend in one call. A pass's spans cover its tokens, in order. */
export interface Span {
  kv: SequenceKv;
  /** Among the pass's tokens. */
  first: number;
  position: number;
  length: number;
}

/** The index of the first of a node's two entries, in a list of `SequenceShape`. */
export function entryOf({ inputs }: NodeTensors, entries: readonly { layer: number }[]): number {
  const layer: number = koffi().decode(inputs[1]!, "float");
  return entries.findIndex((entry) => entry.layer === layer);
}

export function rowsOfInput({ bytesOfInput }: NodeTensors, index: number, width: number): number {
  return bytesOfInput(index) / FLOAT_BYTES / width;
}

/** Some tokens' rows of a tensor that has one for each token of the pass. */
export function tokensAt(start: bigint, width: number, first: number, length: number): TensorView {
  return floatsAt(start + BigInt(first * width * FLOAT_BYTES), [1, length, width]);
}

export function floatsAt(address: bigint, dims: readonly number[]): TensorView {
  const byteLength = dims.reduce((bytes, size) => bytes * size, FLOAT_BYTES);
  return { type: DataType.FLOAT, dims, data: { address, byteLength } };
}
