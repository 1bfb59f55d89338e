import { Code, StatorError } from "../../../common/stator-error.js";
import type { TensorSpec } from "../../../model/decoder-spec.js";
import type { ExternalData } from "./graph-builder.js";
import { chooseScheme, type Scheme, SMALLEST_BLOCK, zeroPointBytesPerRow } from "./quantize.js";

export const WEIGHTS_FILE = "weights.bin";
/** Tensors are used where they are mapped, and vector loads are fastest from the start of a cache line. */
const ALIGNMENT = 64;

export type FloatMatrix = { rows: number; columns: number; bits: 32; values: ExternalData };
type QuantizedMatrix = Scheme & { rows: number; codes: ExternalData; scales: ExternalData; zeroPoints: ExternalData };
export type Matrix = FloatMatrix | QuantizedMatrix;

/** A table of floats that is in no checkpoint. */
export interface ComputedTable extends TensorSpec {
  rows(start: number, end: number): Float32Array;
}

export interface LayoutEntry {
  matrix: Matrix;
  tensors: readonly (TensorSpec | ComputedTable)[];
  /** Whether the tensors come in pairs, whose rows alternate in the matrix. */
  alternates?: boolean;
}

/** Decides where each weight lies in the weights file, from shapes alone. It reads and writes nothing. */
export class WeightLayout {
  /** Each matrix with the tensors that fill it, in the file's order. */
  readonly entries: LayoutEntry[] = [];
  readonly #matrices = new Map<string, Matrix>();
  #end = 0;

  /** The length of the file. */
  get byteLength(): number {
    return this.#end;
  }

  /** Places these tensors as one matrix, each below the last. Axes after the first are flattened into a row. */
  add(tensors: readonly TensorSpec[], bits: 32): FloatMatrix;
  add(tensors: readonly TensorSpec[], bits: Matrix["bits"]): Matrix;
  add(tensors: readonly TensorSpec[], bits: Matrix["bits"]): Matrix {
    return this.#record(tensors, this.#place(tensors, bits));
  }

  /** Places one projection of every expert, in blocks of a size that also suits the other one's rows. */
  addExperts(
    tensors: readonly TensorSpec[],
    bits: Matrix["bits"],
    { otherColumns, alternates }: { otherColumns: number; alternates: boolean },
  ): Matrix {
    return this.#record(tensors, this.#place(tensors, bits, otherColumns), alternates);
  }

  /** Places a matrix as int8, with one scale for each row. */
  addByRows(tensor: TensorSpec, rotation: number): QuantizedMatrix {
    const [rows, columns] = tensor.shape as [number, number];
    const scheme: Scheme = { bits: 8, blockSize: columns, columns, signed: true, rotation };
    return this.#record([tensor], this.#placeCodes(rows, scheme));
  }

  /** The matrices that hold these tensors, in order. Tensors that were placed together must be asked for together. */
  find(tensors: readonly TensorSpec[]): Matrix[] {
    const found = [...new Set(tensors.flatMap(({ name }) => this.#matrices.get(name) ?? []))];
    if (found.reduce((sum, { rows }) => sum + rows, 0) === rowCount(tensors)) return found;
    throw new Error(`the weights file has no matrices of just ${tensors.map(({ name }) => name).join(", ")}`);
  }

  #record<Placed extends Matrix>(tensors: readonly TensorSpec[], matrix: Placed, alternates = false): Placed {
    for (const { name } of tensors) this.#matrices.set(name, matrix);
    this.entries.push({ matrix, tensors, alternates });
    return matrix;
  }

  #place(tensors: readonly TensorSpec[], bits: Matrix["bits"], otherColumns?: number): Matrix {
    const rows = rowCount(tensors);
    const columns = tensors[0]!.shape.slice(1).reduce((product, size) => product * size, 1);
    if (bits === 32) return { rows, columns, bits, values: this.#reserve(rows * columns * 4) };
    if (columns % SMALLEST_BLOCK !== 0) {
      const rule = `needs rows that are a multiple of ${SMALLEST_BLOCK} long, but ${tensors[0]!.name} has ${columns}`;
      throw new StatorError(Code.InvalidArgument, `a quantized precision ${rule}; use f32`, { field: "precision" });
    }
    return this.#placeCodes(rows, chooseScheme(bits, columns, otherColumns));
  }

  #placeCodes(rows: number, scheme: Scheme): QuantizedMatrix {
    const { bits, columns } = scheme;
    const codes = this.#reserve((rows * columns * bits) / 8);
    const scales = this.#reserve(((rows * columns) / scheme.blockSize) * 4);
    return { rows, ...scheme, codes, scales, zeroPoints: this.#reserve(rows * zeroPointBytesPerRow(scheme)) };
  }

  #reserve(length: number): ExternalData {
    const offset = Math.ceil(this.#end / ALIGNMENT) * ALIGNMENT;
    this.#end = offset + length;
    return { location: WEIGHTS_FILE, offset, length };
  }
}

function rowCount(tensors: readonly TensorSpec[]): number {
  return tensors.reduce((sum, { shape }) => sum + shape[0]!, 0);
}

export function bytesOf(matrix: Matrix, floatBytes = 4): number {
  if (matrix.bits === 32) return (matrix.values.length / 4) * floatBytes;
  return matrix.codes.length + (matrix.scales.length / 4) * floatBytes + matrix.zeroPoints.length;
}
