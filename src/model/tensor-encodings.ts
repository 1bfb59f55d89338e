// Matrices that a checkpoint does not hold as floats in row order.
import { readSlices, type StoredTensor, type TensorSlice } from "./safetensors.js";

/** In MXFP4 this many values share a power of two, and each has 4 bits: a sign, and an index into the magnitudes. */
export const MXFP4_BLOCK = 32;
const MXFP4_MAGNITUDES = [0, 0.5, 1, 1.5, 2, 3, 4, 6];
const MXFP4_VALUES = Float32Array.from([...MXFP4_MAGNITUDES, ...MXFP4_MAGNITUDES.map((magnitude) => -magnitude)]);
const EXPONENT_BIAS = 127;

/** Its `shape` is that of the decoded matrix. */
export interface SourceTensor extends StoredTensor {
  encoding?: "transposed" | { mxfp4Scales: StoredTensor };
}

/** Like `readSlices`, but an encoded matrix comes as one slice. */
export async function* readDecoded(tensor: SourceTensor, sliceLength: number): AsyncGenerator<TensorSlice> {
  const { encoding, shape } = tensor;
  if (!encoding) return yield* readSlices(tensor, sliceLength);
  const stored = await readWhole(tensor);
  const scales = encoding === "transposed" ? undefined : (await readWhole(encoding.mxfp4Scales)).bytes;
  yield {
    bytes: scales ? Buffer.concat([stored.bytes, scales]) : stored.bytes,
    get values() {
      return scales ? decodeMxfp4(stored.bytes, scales) : transpose(stored.values, shape[0]!);
    },
  };
}

async function readWhole(tensor: StoredTensor): Promise<TensorSlice> {
  for await (const slice of readSlices(tensor, tensor.byteLength)) return slice;
  throw new RangeError(`tensor ${tensor.name} is empty`);
}

/** The low 4 bits of a byte come first. */
function decodeMxfp4(codes: Uint8Array, scales: Uint8Array): Float32Array {
  const values = new Float32Array(2 * codes.length);
  for (let block = 0, index = 0; block < scales.length; block++) {
    const scale = 2 ** (scales[block]! - EXPONENT_BIAS);
    for (const end = index + MXFP4_BLOCK / 2; index < end; index++) {
      values[2 * index] = MXFP4_VALUES[codes[index]! & 0xf]! * scale;
      values[2 * index + 1] = MXFP4_VALUES[codes[index]! >> 4]! * scale;
    }
  }
  return values;
}

/** `rows` is the result's. */
function transpose(stored: Float32Array, rows: number): Float32Array {
  const values = new Float32Array(stored.length);
  const columns = stored.length / rows;
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) values[row * columns + column] = stored[column * rows + row]!;
  }
  return values;
}
