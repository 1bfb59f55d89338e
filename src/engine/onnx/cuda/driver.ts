import { formatBytes } from "../../../common/capacity.js";
import { koffi } from "../../../common/native.js";
import { Code, StatorError } from "../../../common/stator-error.js";
import { lacks, loadDriver } from "./libraries.js";

const LEAST_CUDA = 13_000;
/** FlashAttention needs it. */
const LEAST_CAPABILITY = 80;
const OUT_OF_MEMORY = 2;
const CAPABILITY_ATTRIBUTES = [75, 76];
const NON_BLOCKING = 1;
const WITHOUT_TIMING = 2;
const MOST_KERNEL_ARGUMENTS = 16;

const PARAMETERS = {
  cuInit: "uint",
  cuDriverGetVersion: "_Out_ int *",
  cuGetErrorString: "int, _Out_ const char **",
  cuDeviceGet: "_Out_ int *, int",
  cuDeviceGetName: "void *, int, int",
  cuDeviceGetAttribute: "_Out_ int *, int, int",
  cuDevicePrimaryCtxRetain: "_Out_ void **, int",
  cuCtxSetCurrent: "void *",
  cuMemGetInfo_v2: "_Out_ size_t *, _Out_ size_t *",
  cuMemAlloc_v2: "_Out_ void **, size_t",
  cuMemFree_v2: "void *",
  cuMemAllocHost_v2: "_Out_ void **, size_t",
  cuMemFreeHost: "void *",
  cuMemsetD8Async: "void *, uint8_t, size_t, void *",
  cuMemcpyHtoDAsync_v2: "void *, void *, size_t, void *",
  cuMemcpyDtoHAsync_v2: "void *, void *, size_t, void *",
  cuStreamCreate: "_Out_ void **, uint",
  cuStreamSynchronize: "void *",
  cuStreamDestroy_v2: "void *",
  cuEventCreate: "_Out_ void **, uint",
  cuEventRecord: "void *, void *",
  cuEventSynchronize: "void *",
  cuEventDestroy_v2: "void *",
  cuModuleLoadData: "_Out_ void **, void *",
  cuModuleGetFunction: "_Out_ void **, void *, str",
  cuModuleUnload: "void *",
  cuLaunchKernel: "void *, uint, uint, uint, uint, uint, uint, uint, void *, void *, void *",
};
type Name = keyof typeof PARAMETERS;

/** In the GPU's memory. */
export type Address = bigint;

export interface GpuFacts {
  name: string;
  /** 90 for compute capability 9.0. */
  capability: number;
  freeBytes: number;
  totalBytes: number;
}

/** A point in the stream. */
export interface Marker {
  record(): void;
  /** Blocks until the GPU has done all that was queued before `record`. */
  wait(): void;
}

/** The first visible GPU, with one stream on which all of its work is queued. It belongs to the thread that made it. */
export class Gpu {
  readonly stream: bigint;
  readonly #functions: Record<Name, (...args: unknown[]) => number>;
  readonly #device: number;
  readonly #owned: [release: Name, handle: bigint][] = [];
  /** The driver takes a kernel's arguments by their addresses. An int reads the low half of its entry. */
  readonly #arguments = new BigInt64Array(new ArrayBuffer(8 * MOST_KERNEL_ARGUMENTS));
  readonly #argumentAddresses: BigUint64Array;

  constructor() {
    const driver = loadDriver();
    const entries = Object.entries(PARAMETERS).map(([name, types]) => [name, driver.func(`int ${name}(${types})`)]);
    this.#functions = Object.fromEntries(entries);
    const version = this.#get<number>("cuDriverGetVersion");
    if (version < LEAST_CUDA) {
      const has = `this one is for CUDA ${Math.floor(version / 1000)}.${(version % 1000) / 10}`;
      throw lacks("a driver for CUDA 13", "Install version 580 or later", has);
    }
    try {
      this.#call("cuInit", 0);
      this.#device = this.#get("cuDeviceGet", 0);
    } catch (cause) {
      throw lacks("an NVIDIA GPU", "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES", cause);
    }
    // ONNX Runtime uses the primary context too, so it can read this memory and queue on this stream.
    this.#call("cuCtxSetCurrent", this.#get("cuDevicePrimaryCtxRetain", this.#device));
    const { name, capability } = this.facts();
    if (capability < LEAST_CAPABILITY) {
      throw lacks("a GPU of compute capability 8.0 or more", "Use --device webgpu", `${name} has ${capability / 10}`);
    }
    this.stream = this.#own("cuStreamDestroy_v2", this.#get("cuStreamCreate", NON_BLOCKING));
    const first = koffi().address(this.#arguments.buffer);
    this.#argumentAddresses = BigUint64Array.from(this.#arguments, (_, index) => first + BigInt(8 * index));
  }

  facts(): GpuFacts {
    const [name, free, total] = [Buffer.alloc(256), [0], [0]];
    this.#call("cuDeviceGetName", name, name.length, this.#device);
    this.#call("cuMemGetInfo_v2", free, total);
    const [major, minor] = CAPABILITY_ATTRIBUTES.map((id) =>
      this.#get<number>("cuDeviceGetAttribute", id, this.#device),
    );
    return {
      name: name.toString("utf8", 0, name.indexOf(0)),
      capability: 10 * major! + minor!,
      freeBytes: Number(free[0]),
      totalBytes: Number(total[0]),
    };
  }

  /** Zeroed. `purpose`, such as "the KV cache", is for the error. */
  allocate(bytes: number, purpose: string): Address {
    const out = [0n];
    const result = this.#functions.cuMemAlloc_v2(out, bytes);
    if (result === OUT_OF_MEMORY) throw outOfMemory(this.facts(), `${purpose} needs ${formatBytes(bytes)}`);
    this.#check("cuMemAlloc_v2", result);
    this.#call("cuMemsetD8Async", out[0], 0, bytes, this.stream);
    return this.#own("cuMemFree_v2", out[0]!);
  }

  /** Pinned host memory, for copies that do not wait for the stream. It must not be used after `close`. */
  allocatePinned(bytes: number): ArrayBuffer {
    return koffi().view(this.#own("cuMemFreeHost", this.#get("cuMemAllocHost_v2", bytes)), bytes);
  }

  /** Pinned memory must stay as it is until the stream has come this far. Other memory is read at once. */
  upload(to: Address, from: ArrayBufferView): void {
    this.#call("cuMemcpyHtoDAsync_v2", to, from, from.byteLength, this.stream);
  }

  /** `to` is filled once the stream has come this far. */
  download(to: ArrayBufferView, from: Address): void {
    this.#call("cuMemcpyDtoHAsync_v2", to, from, to.byteLength, this.stream);
  }

  /** Blocks until all that is queued is done. */
  synchronize(): void {
    this.#call("cuStreamSynchronize", this.stream);
  }

  marker(): Marker {
    const event = this.#own("cuEventDestroy_v2", this.#get("cuEventCreate", WITHOUT_TIMING));
    return {
      record: () => this.#call("cuEventRecord", event, this.stream),
      wait: () => this.#call("cuEventSynchronize", event),
    };
  }

  /** Gives the function that finds a kernel of the compiled code by its name. */
  loadModule(code: Uint8Array): (name: string) => bigint {
    const module = this.#own("cuModuleUnload", this.#get("cuModuleLoadData", code));
    return (name) => this.#get("cuModuleGetFunction", module, name);
  }

  /** Every argument is an address or an integer. */
  launch(kernel: bigint, blocks: number, threads: number, args: readonly (number | Address)[]): void {
    for (const [index, value] of args.entries()) this.#arguments[index] = BigInt(value);
    this.#call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, this.stream, this.#argumentAddresses, null);
  }

  /** Frees all that it gave out. Errors are ignored, since a GPU that has failed refuses every call. */
  close(): void {
    if (this.#owned.length > 0) this.#functions.cuStreamSynchronize(this.stream);
    for (const [release, handle] of this.#owned.splice(0).reverse()) this.#functions[release](handle);
  }

  #own(release: Name, handle: bigint): bigint {
    this.#owned.push([release, handle]);
    return handle;
  }

  /** Gives what the function puts in its first parameter. */
  #get<Value = bigint>(name: Name, ...args: unknown[]): Value {
    const out = [null];
    this.#call(name, out, ...args);
    return out[0] as Value;
  }

  #call(name: Name, ...args: unknown[]): void {
    this.#check(name, this.#functions[name](...args));
  }

  #check(name: Name, result: number): void {
    if (result === 0) return;
    const text = [null];
    this.#functions.cuGetErrorString(result, text);
    throw new Error(`${name}: ${text[0] ?? `error ${result}`}`);
  }
}

export function outOfMemory({ name, freeBytes, totalBytes }: GpuFacts, need: string, cause?: unknown): StatorError {
  const has = `${name} has ${formatBytes(freeBytes)} free of ${formatBytes(totalBytes)}`;
  const advice = "Use a smaller --kv-cache-memory, --precision q8 or q4, or fewer workers on this GPU";
  return new StatorError(Code.ResourceExhausted, `the GPU is out of memory: ${need}, and ${has}. ${advice}`, { cause });
}

/** The address of a later value in an array of them. */
export function offset(start: Address, values: number, bytesEach: number): Address {
  return start + BigInt(values * bytesEach);
}
