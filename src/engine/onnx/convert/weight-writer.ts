import { createHash } from "node:crypto";
import type { FileHandle } from "node:fs/promises";
import { Code, StatorError } from "../../../common/stator-error.js";
import type { TensorSpec } from "../../../model/decoder-spec.js";
import { readDecoded } from "../../../model/tensor-encodings.js";
import { hadamard } from "./hadamard.js";
import { quantize } from "./quantize.js";
import type { Tensors } from "./tensor-shapes.js";
import type { Matrix, WeightLayout } from "./weight-layout.js";

/** Values in memory at once. */
const SLICE_LENGTH = 2 ** 20;

/** Takes the weights file's bytes, each run with its place in the file. */
export type WeightSink = (bytes: Uint8Array, position: number) => Promise<void>;

export function writingTo(file: FileHandle): WeightSink {
  return async (bytes, position) => {
    for (let done = 0; done < bytes.length; ) {
      done += (await file.write(bytes, done, bytes.length - done, position + done)).bytesWritten;
    }
  };
}

/** Writes nothing, and calls `onDifference` wherever the file holds other bytes. */
export function comparingWith(file: FileHandle, onDifference: () => void): WeightSink {
  return async (bytes, position) => {
    const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(bytes.length), 0, bytes.length, position);
    if (!buffer.subarray(0, bytesRead).equals(bytes)) onDifference();
  };
}

/**
 * Streams a checkpoint's tensors into the weights file, a slice at a time. Gives a hash of the tensors, which does not
 * depend on how they were split into files. Without a sink it only hashes them.
 */
export async function writeWeights(
  sink: WeightSink | undefined,
  layout: WeightLayout,
  stored: Tensors,
  onRead: (bytes: number) => void,
): Promise<string> {
  const hash = createHash("sha256");
  /** Gives, for each slice, the function that decodes it. */
  async function* slicesOf({ name }: TensorSpec, length: number): AsyncGenerator<() => Float32Array, void> {
    const tensor = stored.get(name)!;
    hash.update(tensor.dtype);
    for await (const slice of readDecoded(tensor, length)) {
      hash.update(slice.bytes);
      onRead(slice.bytes.length);
      yield () => {
        const { values } = slice;
        // Quantizing would turn these into plausible numbers.
        if (allFinite(values)) return values;
        throw new StatorError(Code.DataLoss, `${tensor.path}: tensor ${tensor.name} holds NaN or infinity`);
      };
    }
  }
  for (const { matrix, tensors, alternates } of layout.entries) {
    const { rows, columns } = matrix;
    const sliceRows = Math.ceil(SLICE_LENGTH / columns);
    const append = sink && appenderOf(sink, matrix);
    for (let index = 0; index < tensors.length; index++) {
      const source = tensors[index]!;
      if ("rows" in source) {
        for (let row = 0; append && row < rows; row += sliceRows)
          await append(source.rows(row, Math.min(row + sliceRows, rows)));
        continue;
      }
      const partner = alternates ? slicesOf(tensors[++index]!, sliceRows * columns) : undefined;
      try {
        for await (const own of slicesOf(source, sliceRows * columns)) {
          const other = (await partner?.next())?.value;
          await append?.(other ? alternate(own(), other(), columns) : own());
        }
      } finally {
        await partner?.return();
      }
    }
  }
  return hash.digest("hex");
}

/** Gives a function that writes a matrix's next rows, quantized if it calls for that. */
function appenderOf(sink: WeightSink, matrix: Matrix): (rows: Float32Array) => Promise<void> {
  if (matrix.bits === 32) return writerFrom(sink, matrix.values.offset);
  const codes = writerFrom(sink, matrix.codes.offset);
  const scales = writerFrom(sink, matrix.scales.offset);
  const zeroPoints = writerFrom(sink, matrix.zeroPoints.offset);
  return async (rows) => {
    const quantized = quantize(matrix.rotation ? hadamard(rows, matrix.rotation) : rows, matrix);
    await codes(quantized.codes);
    await scales(quantized.scales);
    await zeroPoints(quantized.zeroPoints);
  };
}

/** Gives a function that writes arrays end to end, from `offset` on. */
function writerFrom(sink: WeightSink, offset: number): (array: Float32Array | Uint8Array) => Promise<void> {
  let position = offset;
  return async (array) => {
    await sink(new Uint8Array(array.buffer, array.byteOffset, array.byteLength), position);
    position += array.byteLength;
  };
}

/** A row of the first, then one of the second, and so on. */
function alternate(first: Float32Array, second: Float32Array, columns: number): Float32Array {
  const both = new Float32Array(2 * first.length);
  for (let start = 0; start < first.length; start += columns) {
    both.set(first.subarray(start, start + columns), 2 * start);
    both.set(second.subarray(start, start + columns), 2 * start + columns);
  }
  return both;
}

function allFinite(values: Float32Array): boolean {
  for (let index = 0; index < values.length; index++) {
    if (!Number.isFinite(values[index])) return false;
  }
  return true;
}
