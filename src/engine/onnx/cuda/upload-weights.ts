import { open } from "node:fs/promises";
import { Code, StatorError } from "../../../common/stator-error.js";
import { readDecoded } from "../../../model/tensor-encodings.js";
import type { TensorView } from "../c-api/tensor-values.js";
import type { WeightInput } from "./cuda-graph.js";
import { type Address, type Gpu, offset } from "./driver.js";
import { HALF_BYTES, type Kernels } from "./kernels.js";
import { ELEMENT_BYTES, type Piece } from "./stored-weights.js";

const SLICE_BYTES = 16 * 1024 * 1024;
/** Reads at once. Node has four threads for files. */
const READERS = 4;
const ALIGNMENT = 256;

/** A part of a piece, in bytes as they are stored. */
interface Slice {
  piece: Piece;
  /** Gives the whole of a piece that is not read from its file. */
  load: (() => Promise<Uint8Array>) | undefined;
  start: number;
  length: number;
  input: WeightInput;
  /** Where the input is, and how many of its values come before this slice. */
  to: Address;
  first: number;
}

/** Puts the weights in the GPU's memory, and gives each input's tensor. */
export async function uploadWeights(
  gpu: Gpu,
  kernels: Kernels,
  inputs: readonly WeightInput[],
): Promise<Map<string, TensorView>> {
  const roomOf = (input: WeightInput): number => Math.ceil(bytesOnGpu(input) / ALIGNMENT) * ALIGNMENT;
  // A quantized table and the head that is tied to it have the same pieces, in two shapes.
  const distinct = new Map(inputs.map((input) => [input.pieces[0]!, input]));
  const total = [...distinct.values()].reduce((sum, input) => sum + roomOf(input), 0);
  const addresses = new Map<Piece, Address>();
  const slices: Slice[] = [];
  let next = gpu.allocate(total, "the model");
  for (const [piece, input] of distinct) {
    addresses.set(piece, next);
    slices.push(...slicesOf(input, next));
    next = offset(next, roomOf(input), 1);
  }
  await uploadSlices(gpu, kernels, slices);
  return new Map(
    inputs.map((input) => {
      const data = { address: addresses.get(input.pieces[0]!)!, byteLength: bytesOnGpu(input) };
      return [input.name, { type: input.type, dims: input.dims, data }];
    }),
  );
}

function* slicesOf(input: WeightInput, to: Address): Generator<Slice> {
  let first = 0;
  for (const piece of input.pieces) {
    const load = loaderOf(piece);
    for (let start = 0; start < piece.byteLength; start += SLICE_BYTES) {
      const length = Math.min(SLICE_BYTES, piece.byteLength - start);
      yield { piece, load, start, length, input, to, first };
      first += length / ELEMENT_BYTES[piece.dtype];
    }
  }
}

async function uploadSlices(gpu: Gpu, kernels: Kernels, slices: Slice[]): Promise<void> {
  const staging = gpu.allocate(SLICE_BYTES, "loading the model");
  const reader = async (): Promise<void> => {
    const pinned = gpu.allocatePinned(SLICE_BYTES);
    for (let slice = slices.shift(); slice; slice = slices.shift()) {
      const { piece, length, input, to, first } = slice;
      const bytes = await read(slice, new Uint8Array(pinned, 0, length));
      if (piece.dtype === "U8") {
        gpu.upload(offset(to, first, 1), bytes);
      } else {
        gpu.upload(staging, bytes);
        kernels.run(
          `narrow${piece.dtype}`,
          staging,
          to,
          length / ELEMENT_BYTES[piece.dtype],
          first,
          ...input.transposition,
        );
      }
      gpu.synchronize();
    }
  };
  // Every reader must have ended before a failure frees the memory that it reads into.
  const results = await Promise.allSettled(Array.from({ length: READERS }, reader));
  for (const result of results) if (result.status === "rejected") throw result.reason;
}

/** An encoded piece is decoded once, and freed with the last of its slices. */
function loaderOf(piece: Piece): Slice["load"] {
  if ("path" in piece) return undefined;
  if ("bytes" in piece) return async () => piece.bytes;
  let decoded: Promise<Uint8Array> | undefined;
  return () => {
    decoded ??= readDecoded(piece.encoded, piece.byteLength)
      .next()
      .then(({ value }) => new Uint8Array(value.values.buffer));
    return decoded;
  };
}

async function read({ piece, load, start, length }: Slice, into: Uint8Array): Promise<Uint8Array> {
  if (!("path" in piece)) return (await load!()).subarray(start, start + length);
  const file = await open(piece.path);
  try {
    for (let done = 0; done < length; ) {
      const { bytesRead } = await file.read(into, done, length - done, piece.offset + start + done);
      if (bytesRead === 0) throw new StatorError(Code.DataLoss, `${piece.path} has become shorter`);
      done += bytesRead;
    }
    return into;
  } finally {
    await file.close();
  }
}

function bytesOnGpu({ pieces, dims }: WeightInput): number {
  return dims.reduce((bytes, size) => bytes * size, pieces[0]!.dtype === "U8" ? 1 : HALF_BYTES);
}
