import { createHash } from "node:crypto";
import type { FileHandle } from "node:fs/promises";
import { Code, StatorError } from "../../../common/stator-error.js";
import { readSlices, type StoredTensor } from "../../../model/safetensors.js";
import type { ExternalData } from "./graph-builder.js";
import { chooseScheme, quantize, type Scheme, SMALLEST_BLOCK, zeroPointBytesPerRow } from "./quantize.js";

export const WEIGHTS_FILE = "weights.bin";
/** Values in memory at once. */
const SLICE_LENGTH = 2 ** 20;
/** Tensors are used where they are mapped, and vector loads are fastest from the start of a cache line. */
const ALIGNMENT = 64;

export type Matrix = { rows: number; columns: number } & (
  | { bits: 32; values: ExternalData }
  | (Scheme & { codes: ExternalData; scales: ExternalData; zeroPoints: ExternalData })
);

/** Streams a checkpoint's tensors into the graph's weights file, a slice at a time, and hashes what it reads. */
export class WeightWriter {
  readonly #file: FileHandle;
  readonly #tensors: ReadonlyMap<string, StoredTensor>;
  readonly #onRead: (bytes: number) => void;
  readonly #hash = createHash("sha256");
  #end = 0;

  constructor(file: FileHandle, tensors: ReadonlyMap<string, StoredTensor>, onRead: (bytes: number) => void) {
    this.#file = file;
    this.#tensors = tensors;
    this.#onRead = onRead;
  }

  has(name: string): boolean {
    return this.#tensors.has(name);
  }

  shapeOf(name: string): readonly number[] {
    return this.#tensors.get(name)!.shape;
  }

  /** Writes these tensors as one matrix, each below the last. Axes after the first are flattened into a row. */
  async matrix(names: readonly string[], bits: Matrix["bits"]): Promise<Matrix> {
    const tensors = names.map((name) => this.#tensors.get(name)!);
    const rows = tensors.reduce((sum, tensor) => sum + tensor.shape[0]!, 0);
    const columns = rowLength(tensors[0]!);
    if (bits === 32) {
      const values = this.#reserve(rows * columns * 4);
      for await (const slice of this.#read(tensors)) await values.append(slice);
      return { rows, columns, bits, values: values.data };
    }

    if (columns % SMALLEST_BLOCK !== 0) {
      const rule = `needs rows that are a multiple of ${SMALLEST_BLOCK} long, but ${names[0]} has ${columns}`;
      throw new StatorError(Code.InvalidArgument, `a quantized precision ${rule}; use f32`, { field: "precision" });
    }
    const scheme = chooseScheme(bits, columns);
    const codes = this.#reserve((rows * columns * bits) / 8);
    const scales = this.#reserve(((rows * columns) / scheme.blockSize) * 4);
    const zeroPoints = this.#reserve(rows * zeroPointBytesPerRow(scheme));
    for await (const slice of this.#read(tensors)) {
      const quantized = quantize(slice, scheme);
      await codes.append(quantized.codes);
      await scales.append(quantized.scales);
      await zeroPoints.append(quantized.zeroPoints);
    }
    return { rows, ...scheme, codes: codes.data, scales: scales.data, zeroPoints: zeroPoints.data };
  }

  /** Writes these tensors end to end, unquantized. */
  async vector(names: readonly string[]): Promise<ExternalData> {
    const tensors = names.map((name) => this.#tensors.get(name)!);
    const values = this.#reserve(tensors.reduce((sum, tensor) => sum + tensor.shape[0]! * rowLength(tensor) * 4, 0));
    for await (const slice of this.#read(tensors)) await values.append(slice);
    return values.data;
  }

  /** Writes a table of floats that is computed, a range of rows at a time. */
  async table(
    rows: number,
    columns: number,
    fill: (start: number, end: number) => Float32Array,
  ): Promise<ExternalData> {
    const values = this.#reserve(rows * columns * 4);
    const stride = Math.ceil(SLICE_LENGTH / columns);
    for (let start = 0; start < rows; start += stride) await values.append(fill(start, Math.min(start + stride, rows)));
    return values.data;
  }

  /** A hash of every tensor read, which does not depend on how they were split into files. Call it once, last. */
  digest(): string {
    return this.#hash.digest("hex");
  }

  /** Gives whole rows. */
  async *#read(tensors: readonly StoredTensor[]): AsyncGenerator<Float32Array> {
    for (const tensor of tensors) {
      this.#hash.update(tensor.dtype);
      const columns = rowLength(tensor);
      for await (const { bytes, values } of readSlices(tensor, Math.ceil(SLICE_LENGTH / columns) * columns)) {
        // Quantizing would turn these into plausible numbers.
        if (!allFinite(values)) {
          throw new StatorError(Code.DataLoss, `${tensor.path}: tensor ${tensor.name} holds NaN or infinity`);
        }
        this.#hash.update(bytes);
        this.#onRead(bytes.length);
        yield values;
      }
    }
  }

  #reserve(length: number): Region {
    const offset = Math.ceil(this.#end / ALIGNMENT) * ALIGNMENT;
    this.#end = offset + length;
    return new Region(this.#file, { location: WEIGHTS_FILE, offset, length });
  }
}

/** A range of the file, filled from its start. */
class Region {
  readonly data: ExternalData;
  readonly #file: FileHandle;
  #position: number;

  constructor(file: FileHandle, data: ExternalData) {
    this.data = data;
    this.#file = file;
    this.#position = data.offset;
  }

  async append(array: Float32Array | Uint8Array): Promise<void> {
    const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
    for (let done = 0; done < bytes.length; ) {
      const { bytesWritten } = await this.#file.write(bytes, done, bytes.length - done, this.#position);
      done += bytesWritten;
      this.#position += bytesWritten;
    }
  }
}

function rowLength({ shape }: StoredTensor): number {
  return shape.slice(1).reduce((product, size) => product * size, 1);
}

function allFinite(values: Float32Array): boolean {
  for (let index = 0; index < values.length; index++) {
    if (!Number.isFinite(values[index])) return false;
  }
  return true;
}
