import { createHash } from "node:crypto";
import type { FileHandle } from "node:fs/promises";
import { Code, StatorError } from "../../../common/stator-error.js";
import { readSlices } from "../../../model/safetensors.js";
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
  for (const { matrix, tensors } of layout.entries) {
    const { rows, columns } = matrix;
    const sliceRows = Math.ceil(SLICE_LENGTH / columns);
    const append = sink && appenderOf(sink, matrix);
    for (const source of tensors) {
      if ("rows" in source) {
        for (let row = 0; append && row < rows; row += sliceRows)
          await append(source.rows(row, Math.min(row + sliceRows, rows)));
        continue;
      }
      const tensor = stored.get(source.name)!;
      hash.update(tensor.dtype);
      for await (const slice of readSlices(tensor, sliceRows * columns)) {
        hash.update(slice.bytes);
        onRead(slice.bytes.length);
        if (!append) continue;
        const { values } = slice;
        // Quantizing would turn these into plausible numbers.
        if (!allFinite(values)) {
          throw new StatorError(Code.DataLoss, `${tensor.path}: tensor ${tensor.name} holds NaN or infinity`);
        }
        await append(values);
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

function allFinite(values: Float32Array): boolean {
  for (let index = 0; index < values.length; index++) {
    if (!Number.isFinite(values[index])) return false;
  }
  return true;
}
