import { koffi } from "../../../common/native.js";
import type { DataType } from "../convert/graph-builder.js";
import { created, type Handle, type OrtApi } from "./ort-api.js";

const DEVICE_ALLOCATOR = 0;
const DEFAULT_MEMORY = 0;

/** Memory that the caller owns, seen as a tensor. */
export interface TensorView {
  type: DataType;
  dims: readonly number[];
  data: ArrayBufferView | { address: bigint; byteLength: number };
}

/** Makes the runtime's values for tensors in one kind of memory. They do not own that memory. */
export class TensorValues {
  #memory: Handle | undefined;

  constructor(
    private readonly api: OrtApi,
    private readonly device: "Cpu" | "Cuda",
  ) {}

  /** The caller releases it. */
  create({ type, dims, data }: TensorView): Handle {
    const { api } = this;
    this.#memory ??= created((out) => api.CreateMemoryInfo(this.device, DEVICE_ALLOCATOR, 0, DEFAULT_MEMORY, out));
    const address = "address" in data ? data.address : koffi().address(data.buffer) + BigInt(data.byteOffset);
    return created((out) =>
      api.CreateTensorWithDataAsOrtValue(this.#memory!, address, data.byteLength, dims, dims.length, type, out),
    );
  }

  close(): void {
    if (this.#memory) this.api.release.MemoryInfo(this.#memory);
    this.#memory = undefined;
  }
}

export function isSameView({ dims, data }: TensorView, { dims: otherDims, data: other }: TensorView): boolean {
  if (!isSameDims(dims, otherDims)) return false;
  if ("address" in data) return "address" in other && data.address === other.address;
  return "buffer" in other && data.buffer === other.buffer && data.byteOffset === other.byteOffset;
}

export function isSameDims(dims: readonly number[], other: readonly number[]): boolean {
  return dims.length === other.length && dims.every((size, axis) => size === other[axis]);
}
