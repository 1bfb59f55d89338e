// Where each weight lies on disk: in the checkpoint itself, or in a converted model's file.
import { dirname, join } from "node:path";
import type { DecoderSpec } from "../../../model/decoder-spec.js";
import type { SourceTensor } from "../../../model/tensor-encodings.js";
import { type ConvertedModel, layoutOf } from "../convert/convert.js";
import type { ExternalData } from "../convert/graph-builder.js";
import type { Scheme } from "../convert/quantize.js";
import { positionTables } from "../convert/rotary.js";
import type { Tensors } from "../convert/tensor-shapes.js";

export const ELEMENT_BYTES = { F32: 4, F16: 2, BF16: 2, U8: 1 } as const;

/** Values in a file, in memory, or still to be decoded. The GPU keeps bytes as they are, and floats in 16 bits. */
export type Piece = { dtype: keyof typeof ELEMENT_BYTES; byteLength: number } & (
  | { path: string; offset: number }
  | { bytes: Uint8Array }
  | { encoded: SourceTensor }
);

export interface StoredWeight {
  rows: number;
  scheme?: Scheme | undefined;
  /** Its values, or else its codes, scales and any zero points. */
  parts: Piece[];
}

/** By the names in the model's spec. */
export type StoredWeights = Map<string, StoredWeight>;

export function checkpointWeights(tensors: Tensors): StoredWeights {
  const weights: StoredWeights = new Map();
  for (const [name, tensor] of tensors) {
    const { dtype, shape, path, offset, byteLength, encoding } = tensor;
    const piece: Piece = encoding
      ? { dtype: "F32", encoded: tensor, byteLength: shape[0]! * shape[1]! * ELEMENT_BYTES.F32 }
      : { dtype: dtype as Piece["dtype"], path, offset, byteLength };
    weights.set(name, { rows: shape[0]!, parts: [piece] });
  }
  return weights;
}

export function convertedWeights(model: ConvertedModel): StoredWeights {
  const weights: StoredWeights = new Map();
  for (const { matrix, tensors } of layoutOf(model).entries) {
    let firstRow = 0;
    for (const { name, shape } of tensors) {
      const rows = shape[0]!;
      const share = (dtype: Piece["dtype"], { location, offset, length }: ExternalData): Piece => ({
        dtype,
        path: join(dirname(model.graphPath), location),
        offset: offset + (length / matrix.rows) * firstRow,
        byteLength: (length / matrix.rows) * rows,
      });
      if (matrix.bits === 32) {
        weights.set(name, { rows, parts: [share("F32", matrix.values)] });
      } else {
        const { bits, blockSize, columns, codes, scales, zeroPoints } = matrix;
        const parts = [share("U8", codes), share("F32", scales), share("U8", zeroPoints)];
        weights.set(name, {
          rows,
          scheme: { bits, blockSize, columns },
          parts: parts.filter((part) => part.byteLength),
        });
      }
      firstRow += rows;
    }
  }
  return weights;
}

/** The position tables, for this many positions. */
export function positionWeights(spec: DecoderSpec, rows: number): StoredWeights {
  const entries = positionTables(spec).map((table): [string, StoredWeight] => {
    const bytes = new Uint8Array(table.rows(0, rows).buffer);
    return [table.name, { rows, parts: [{ dtype: "F32", bytes, byteLength: bytes.length }] }];
  });
  return new Map(entries);
}
