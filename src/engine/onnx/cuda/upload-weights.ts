import { open } from "node:fs/promises";
import { Code, StatorError } from "../../../common/stator-error.js";
import type { TensorView } from "../c-api/bound-session.js";
import type { WeightInput } from "./cuda-graph.js";
import { type Address, type Gpu, offset } from "./driver.js";
import { HALF_BYTES, type Kernels } from "./kernels.js";
import { ELEMENT_BYTES, type Piece } from "./stored-weights.js";

const SLICE_BYTES = 16 * 1024 * 1024;
/** Reads at once. Node has four threads for files. */
const READERS = 4;
const ALIGNMENT = 256;

interface Slice {
  piece: Piece;
  start: number;
  length: number;
  to: Address;
}

/** Puts the weights in the GPU's memory, and gives each input's tensor. Inputs with the same pieces share it. */
export async function uploadWeights(
  gpu: Gpu,
  kernels: Kernels,
  inputs: readonly WeightInput[],
): Promise<Map<string, TensorView>> {
  const places = new Map<Piece, number>();
  let total = 0;
  for (const { pieces } of inputs) {
    if (places.has(pieces[0]!)) continue;
    total = Math.ceil(total / ALIGNMENT) * ALIGNMENT;
    for (const piece of pieces) {
      places.set(piece, total);
      total += bytesOnGpu(piece, piece.byteLength);
    }
  }
  const memory = gpu.allocate(total, "the model");
  const slices: Slice[] = [];
  for (const [piece, place] of places) {
    for (let start = 0; start < piece.byteLength; start += SLICE_BYTES) {
      const length = Math.min(SLICE_BYTES, piece.byteLength - start);
      slices.push({ piece, start, length, to: offset(memory, place + bytesOnGpu(piece, start), 1) });
    }
  }
  await uploadSlices(gpu, kernels, slices);
  return new Map(
    inputs.map(({ name, type, dims, pieces }) => {
      const byteLength = pieces.reduce((sum, piece) => sum + bytesOnGpu(piece, piece.byteLength), 0);
      return [name, { type, dims, data: { address: offset(memory, places.get(pieces[0]!)!, 1), byteLength } }];
    }),
  );
}

async function uploadSlices(gpu: Gpu, kernels: Kernels, slices: Slice[]): Promise<void> {
  const staging = gpu.allocate(SLICE_BYTES, "loading the model");
  const reader = async (): Promise<void> => {
    const pinned = gpu.allocatePinned(SLICE_BYTES);
    for (let slice = slices.shift(); slice; slice = slices.shift()) {
      const { piece, length, to } = slice;
      const bytes = await read(slice, new Uint8Array(pinned, 0, length));
      gpu.upload(piece.dtype === "U8" ? to : staging, bytes);
      if (piece.dtype !== "U8") kernels.run(`narrow${piece.dtype}`, staging, to, length / ELEMENT_BYTES[piece.dtype]);
      gpu.synchronize();
    }
  };
  // Every reader must have ended before a failure frees the memory that it reads into.
  const results = await Promise.allSettled(Array.from({ length: READERS }, reader));
  for (const result of results) if (result.status === "rejected") throw result.reason;
}

async function read({ piece, start, length }: Slice, into: Uint8Array): Promise<Uint8Array> {
  if ("bytes" in piece) return piece.bytes.subarray(start, start + length);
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

function bytesOnGpu({ dtype }: Piece, storedBytes: number): number {
  return dtype === "U8" ? storedBytes : (storedBytes / ELEMENT_BYTES[dtype]) * HALF_BYTES;
}
