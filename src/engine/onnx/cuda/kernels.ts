import { readFileSync } from "node:fs";
import type { Address, Gpu } from "./driver.js";
import { loadWheel } from "./libraries.js";
import { NVRTC_WHEEL } from "./wheels.js";

/** What the GPU computes in. */
export type HalfType = "f16" | "bf16";
export const HALF_BYTES = 2;

const THREADS = 256;
const MOST_BLOCKS = 4096;
/** `THREADS` in kernels.cu. */
const SAMPLING_THREADS = 1024;

/** Values are matrices of these sizes, whose cells are runs of values, and each is to be transposed. */
export type Transposition = [rows: number, columns: number, run: number];
export const AS_THEY_ARE: Transposition = [1, 1, 1];

type BlockArguments = [count: number, planeLength: number, tokens: number, heads: number, headSize: number];

/** Those of kernels.cu that do one thing to each of `count` values. */
interface Loops {
  narrowF32: [from: Address, to: Address, count: number, first: number, ...Transposition];
  narrowF16: Loops["narrowF32"];
  narrowBF16: Loops["narrowF32"];
  widenAll: [from: Address, to: Address, count: number];
  readBlock: [pool: Address, block: Address, ...BlockArguments];
  writeBlock: Loops["readBlock"];
  copyInPlanes: [from: Address, to: Address, count: number, planeLength: number, length: number];
  zeroNonFinite: [values: Address, count: number, planeLength: number, length: number];
  feedPicks: [tokens: Address, picks: Address, count: number];
  rotate: [
    ...tensors: Address[],
    count: number,
    heads: number,
    kvHeads: number,
    headSize: number,
    lanes: number,
    epsilonBits: number,
  ];
  swiglu: [both: Address, to: Address, count: number, width: number];
}

/** The kernels of kernels.cu, compiled for a GPU. A call queues one. */
export class Kernels {
  readonly #find: (name: string) => bigint;
  readonly #found = new Map<string, bigint>();

  constructor(
    private readonly gpu: Gpu,
    half: HalfType,
  ) {
    this.#find = gpu.loadModule(compileKernels(gpu.facts().capability, half));
  }

  run<Name extends keyof Loops>(name: Name, ...args: Loops[Name]): void {
    const count = args.find((argument) => typeof argument === "number")!;
    this.gpu.launch(this.#kernel(name), Math.min(Math.ceil(count / THREADS), MOST_BLOCKS), THREADS, args);
  }

  sample(rows: number, ...args: [logits: Address, width: number, size: number, rows: Address, picks: Address]): void {
    this.gpu.launch(this.#kernel("sample"), rows, SAMPLING_THREADS, args);
  }

  #kernel(name: string): bigint {
    if (!this.#found.has(name)) this.#found.set(name, this.#find(name));
    return this.#found.get(name)!;
  }
}

/** Gives machine code. It needs NVRTC, and no GPU. */
export function compileKernels(capability: number, half: HalfType): Uint8Array {
  const nvrtc = loadWheel(NVRTC_WHEEL);
  const source = readFileSync(new URL("kernels.cu", import.meta.url), "utf8");
  const program = [null];
  const create = nvrtc.func("int nvrtcCreateProgram(_Out_ void **, str, str, int, void *, void *)");
  create(program, source, "kernels.cu", 0, null, null);
  const read = (part: "CUBIN" | "ProgramLog"): Buffer => {
    const size = [0];
    nvrtc.func(`int nvrtcGet${part}Size(void *, _Out_ size_t *)`)(program[0], size);
    const bytes = Buffer.alloc(Number(size[0]));
    nvrtc.func(`int nvrtcGet${part}(void *, void *)`)(program[0], bytes);
    return bytes;
  };
  try {
    const flags = [`--gpu-architecture=sm_${capability}`, ...(half === "bf16" ? ["-DBF16"] : [])];
    const failure = nvrtc.func("int nvrtcCompileProgram(void *, int, const char **)")(program[0], flags.length, flags);
    if (failure) throw new Error(`NVRTC gave error ${failure}: ${read("ProgramLog").subarray(0, -1)}`);
    return read("CUBIN");
  } finally {
    nvrtc.func("int nvrtcDestroyProgram(void **)")(program);
  }
}
