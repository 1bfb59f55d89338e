// ONNX Runtime's attention on the CPU takes one cache of equal rows, and then one token of each. This operator calls it
// for each sequence in turn, so that a pass mixes prompts with decoding, and each sequence has memory of its own.

import { koffi } from "../../../common/native.js";
import type { Architecture } from "../../../model/decoder-spec.js";
import { CUSTOM_DOMAIN, type CustomOp } from "../c-api/custom-op.js";
import type { TensorView } from "../c-api/tensor-values.js";
import { DataType } from "../convert/graph-builder.js";
import type { SequenceKv } from "./sequence-kv.js";

const NAME = "PackedAttention";
/** From packed projections, the two rotary tables and the layer's index, gives the attended values. */
export const PACKED_ATTENTION = `${CUSTOM_DOMAIN}:${NAME}`;
const { FLOAT, INT32 } = DataType;
const FLOAT_BYTES = Float32Array.BYTES_PER_ELEMENT;

/** Tokens of one sequence that attend in one call. A pass's spans cover its tokens, in order. */
export interface Span {
  kv: SequenceKv;
  position: number;
  length: number;
}

export function packedAttention({ heads, kvHeads, headSize }: Architecture, spans: () => readonly Span[]): CustomOp {
  const [inputWidth, outputWidth] = [(heads + 2 * kvHeads) * headSize, heads * headSize];
  const [lastPosition, total] = [[1], []].map((dims) => ({ type: INT32, dims, data: new Int32Array(1) }));
  return {
    name: NAME,
    inputs: [FLOAT, FLOAT, FLOAT, FLOAT],
    outputs: [FLOAT],
    calls: {
      domain: "com.microsoft",
      name: "GroupQueryAttention",
      version: 1,
      types: { T: FLOAT, T_CACHE: FLOAT, T_KV_SCALE: FLOAT, M: INT32 },
      attributes: { num_heads: BigInt(heads), kv_num_heads: BigInt(kvHeads), do_rotary: 1n },
      inputs: 9,
      outputs: 3,
    },
    compute({ inputs, bytesOfInput, allocateOutput, call }) {
      const [packed, cos, sin, index] = inputs as [bigint, bigint, bigint, bigint];
      const layer: number = koffi().decode(index, "float");
      const output = allocateOutput(0, [1, bytesOfInput(0) / FLOAT_BYTES / inputWidth, outputWidth]);
      const tableRows = bytesOfInput(1) / FLOAT_BYTES / (headSize / 2);
      const rotary = [cos, sin].map((table) => floatsAt(table, 0, [tableRows, headSize / 2]));
      let first = 0;
      for (const { kv, position, length } of spans()) {
        const dims = [1, kvHeads, kv.capacity, headSize];
        // With past and present in one place, attention adds the new tokens and copies nothing.
        const cache = kv.planes.slice(2 * layer, 2 * layer + 2).map((data) => ({ type: FLOAT, dims, data }));
        lastPosition!.data[0] = position + length - 1;
        total!.data[0] = position + length;
        const projected = floatsAt(packed, first * inputWidth, [1, length, inputWidth]);
        const attended = floatsAt(output, first * outputWidth, [1, length, outputWidth]);
        call([projected, undefined, undefined, ...cache, lastPosition, total, ...rotary], [attended, ...cache]);
        first += length;
      }
    },
  };
}

function floatsAt(start: bigint, skipped: number, dims: number[]): TensorView {
  const byteLength = dims.reduce((bytes, size) => bytes * size, FLOAT_BYTES);
  return { type: FLOAT, dims, data: { address: start + BigInt(skipped * FLOAT_BYTES), byteLength } };
}
