import { existsSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { join } from "node:path";
import { isJsonObject } from "../common/json.js";
import { Code, messageOf, quote, StatorError } from "../common/stator-error.js";
import { readJsonObject } from "./config-fields.js";

const SINGLE_FILE = "model.safetensors";
const INDEX_FILE = "model.safetensors.index.json";
const LENGTH_BYTES = 8;
/** The format's own limit. */
const MAX_HEADER_BYTES = 100_000_000;
const ELEMENT_BYTES = { F32: 4, F16: 2, BF16: 2, I64: 8, U8: 1 } as const;
/** Older encoders store the numbers 0, 1, 2 and so on under this name. No model reads them. */
const POSITION_IDS = /\.position_ids$/;
/** The two parts of a matrix in MXFP4. */
const MXFP4_PART = /_(blocks|scales)$/;

/** Where one tensor lies on disk. */
export interface StoredTensor {
  name: string;
  dtype: keyof typeof ELEMENT_BYTES;
  shape: number[];
  path: string;
  /** From the start of the file. */
  offset: number;
  byteLength: number;
}

/** A run of a tensor's values, as stored and as 32-bit floats. */
export interface TensorSlice {
  bytes: Uint8Array;
  /** Converted each time that it is read. */
  readonly values: Float32Array;
}

/** The paths of a checkpoint's weight files: the single file, or else the shards that its index names. */
export async function weightFiles(directory: string): Promise<string[]> {
  if (existsSync(join(directory, SINGLE_FILE))) return [join(directory, SINGLE_FILE)];
  const indexPath = join(directory, INDEX_FILE);
  if (!existsSync(indexPath)) {
    throw new StatorError(Code.NotFound, `${directory} has neither ${SINGLE_FILE} nor ${INDEX_FILE}`);
  }
  const { weight_map: weightMap } = await readJsonObject(indexPath);
  if (!isJsonObject(weightMap)) throw corrupt(indexPath, `weight_map must be an object, got ${quote(weightMap)}`);
  return [...new Set(Object.values(weightMap))].sort().map((shard) => {
    if (typeof shard !== "string" || !/^[^/\\]+\.safetensors$/.test(shard)) {
      throw corrupt(indexPath, `a shard must be a .safetensors file in the same folder, got ${quote(shard)}`);
    }
    const path = join(directory, shard);
    if (!existsSync(path)) throw new StatorError(Code.NotFound, `${path} is missing, though ${INDEX_FILE} names it`);
    return path;
  });
}

/** Every tensor in these files, by name. Reads and checks only the headers. */
export async function listTensors(paths: readonly string[]): Promise<Map<string, StoredTensor>> {
  const tensors = new Map<string, StoredTensor>();
  for (const path of paths) {
    for (const tensor of await readHeader(path)) {
      const twin = tensors.get(tensor.name);
      if (twin) throw corrupt(path, `tensor ${quote(tensor.name)} is also in ${twin.path}`);
      tensors.set(tensor.name, tensor);
    }
  }
  return tensors;
}

/** Reads a tensor in order, `sliceLength` values at a time. */
export async function* readSlices(tensor: StoredTensor, sliceLength: number): AsyncGenerator<TensorSlice> {
  const sliceBytes = sliceLength * ELEMENT_BYTES[tensor.dtype];
  const file = await openFile(tensor.path);
  try {
    for (let done = 0; done < tensor.byteLength; done += sliceBytes) {
      const length = Math.min(sliceBytes, tensor.byteLength - done);
      const bytes = await readExactly(file, tensor.path, tensor.offset + done, length);
      yield {
        bytes,
        get values() {
          return toFloats(bytes.buffer, tensor.dtype);
        },
      };
    }
  } finally {
    await file.close();
  }
}

async function readHeader(path: string): Promise<StoredTensor[]> {
  const file = await openFile(path);
  try {
    const prefix = await readExactly(file, path, 0, LENGTH_BYTES);
    const headerBytes = new DataView(prefix.buffer).getBigUint64(0, true);
    if (headerBytes > MAX_HEADER_BYTES) {
      const isPointer = new TextDecoder().decode(prefix) === "version ";
      if (isPointer) throw corrupt(path, "it is a Git LFS pointer; run `git lfs pull`");
      throw corrupt(path, `its header must be at most ${MAX_HEADER_BYTES} bytes, got ${headerBytes}`);
    }
    const header = parseHeader(await readExactly(file, path, LENGTH_BYTES, Number(headerBytes)), path);
    const dataStart = LENGTH_BYTES + Number(headerBytes);
    const tensors = Object.entries(header)
      .filter(([name]) => name !== "__metadata__")
      .map(([name, entry]) => parseEntry(name, entry, path, dataStart));
    checkCoverage(tensors, path, dataStart, (await file.stat()).size);
    return tensors;
  } finally {
    await file.close();
  }
}

function parseHeader(bytes: Uint8Array, path: string): Record<string, unknown> {
  let header: unknown;
  try {
    header = JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    throw corrupt(path, "its header is not JSON");
  }
  if (!isJsonObject(header)) throw corrupt(path, `its header must be an object, got ${quote(header)}`);
  return header;
}

function parseEntry(name: string, entry: unknown, path: string, dataStart: number): StoredTensor {
  const { dtype, shape, data_offsets: range } = isJsonObject(entry) ? entry : ({} as Record<string, unknown>);
  if (typeof dtype !== "string" || !isSizes(shape) || !isSizes(range) || range.length !== 2) {
    throw corrupt(path, `tensor ${quote(name)} needs a dtype, a shape and two data_offsets, got ${quote(entry)}`);
  }
  const isFloat = dtype === "F32" || dtype === "F16" || dtype === "BF16";
  if (!isFloat && !(dtype === "I64" && POSITION_IDS.test(name)) && !(dtype === "U8" && MXFP4_PART.test(name))) {
    const rule = `must be F32, F16 or BF16, got ${quote(dtype)}`;
    throw new StatorError(Code.Unimplemented, `${path}: tensor ${quote(name)} ${rule}`);
  }
  const byteLength = shape.reduce((product, size) => product * size, ELEMENT_BYTES[dtype]);
  if (range[1]! - range[0]! !== byteLength) {
    throw corrupt(path, `tensor ${quote(name)} needs ${byteLength} bytes, got data_offsets ${quote(range)}`);
  }
  return { name, dtype, shape, path, offset: dataStart + range[0]!, byteLength };
}

function isSizes(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((size) => Number.isSafeInteger(size) && size >= 0);
}

/** The format has the tensors tile the rest of the file exactly, which exposes truncation and shifted offsets. */
function checkCoverage(tensors: readonly StoredTensor[], path: string, dataStart: number, fileSize: number): void {
  let end = dataStart;
  for (const tensor of tensors.toSorted((a, b) => a.offset - b.offset || a.byteLength - b.byteLength)) {
    if (tensor.offset !== end) throw corrupt(path, `tensor ${quote(tensor.name)} overlaps another or follows a gap`);
    end += tensor.byteLength;
  }
  if (end !== fileSize) throw corrupt(path, `its header describes ${end} bytes, but it has ${fileSize}`);
}

async function openFile(path: string): Promise<FileHandle> {
  try {
    return await open(path);
  } catch (cause) {
    throw new StatorError(Code.FailedPrecondition, `cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
}

async function readExactly(
  file: FileHandle,
  path: string,
  position: number,
  length: number,
): Promise<Uint8Array<ArrayBuffer>> {
  const bytes = new Uint8Array(length);
  for (let done = 0; done < length; ) {
    const { bytesRead } = await file.read(bytes, done, length - done, position + done);
    if (bytesRead === 0) throw corrupt(path, `it ends before byte ${position + length}`);
    done += bytesRead;
  }
  return bytes;
}

function corrupt(path: string, reason: string): StatorError {
  return new StatorError(Code.DataLoss, `${path} is corrupt: ${reason}`);
}

function toFloats(buffer: ArrayBuffer, dtype: StoredTensor["dtype"]): Float32Array {
  if (dtype === "F32") return new Float32Array(buffer);
  const halves = new Uint16Array(buffer);
  const words = new Uint32Array(halves.length);
  if (dtype === "BF16") {
    for (let index = 0; index < halves.length; index++) words[index] = halves[index]! << 16;
  } else {
    for (let index = 0; index < halves.length; index++) words[index] = F16_TO_F32_BITS[halves[index]!]!;
  }
  return new Float32Array(words.buffer);
}

const F16_TO_F32_BITS = new Uint32Array(Float32Array.from({ length: 2 ** 16 }, (_, bits) => f16Value(bits)).buffer);

function f16Value(bits: number): number {
  const sign = bits & 0x8000 ? -1 : 1;
  const exponent = (bits >> 10) & 0x1f;
  const fraction = bits & 0x3ff;
  if (exponent === 0x1f) return fraction === 0 ? sign * Number.POSITIVE_INFINITY : Number.NaN;
  return exponent === 0 ? sign * fraction * 2 ** -24 : sign * (0x400 + fraction) * 2 ** (exponent - 25);
}
