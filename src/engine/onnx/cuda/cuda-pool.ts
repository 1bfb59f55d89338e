import type { BlockCopy, BlockWrite } from "../../model-runner.js";
import { type KvShape, kvBytesPerToken } from "../kv-shape.js";
import type { BatchShape } from "./batch.js";
import type { PagedPool } from "./cuda-runner.js";
import { type Address, type Gpu, offset } from "./driver.js";
import { HALF_BYTES, type Kernels } from "./kernels.js";

/** The KV cache on a GPU. Blocks leave and enter it in `KV_LAYOUT`, as a CPU worker keeps them. */
export class CudaPool implements PagedPool {
  readonly blockBytes: number;
  /** Of a plane. */
  readonly dims: number[];
  readonly planeBytes: number;
  readonly #planes: number;
  /** The values of a slot in one plane, and of a whole plane. */
  readonly #slotLength: number;
  readonly #planeLength: number;
  readonly #start: Address;
  /** One block in `KV_LAYOUT`. */
  readonly #staging: Address;

  constructor(
    private readonly gpu: Gpu,
    private readonly kernels: Kernels,
    private readonly kv: KvShape,
    private readonly shape: Pick<BatchShape, "blockSize" | "pageBlocks" | "sparePage">,
  ) {
    const { blockSize, pageBlocks, sparePage } = shape;
    this.dims = [sparePage + 1, pageBlocks * blockSize, kv.kvHeads, kv.headSize];
    this.blockBytes = blockSize * kvBytesPerToken(kv);
    this.#planes = 2 * kv.layers;
    this.#slotLength = blockSize * kv.kvHeads * kv.headSize;
    this.#planeLength = (sparePage + 1) * pageBlocks * this.#slotLength;
    this.planeBytes = this.#planeLength * HALF_BYTES;
    this.#staging = gpu.allocate(this.blockBytes, "a block of the KV cache");
    this.#start = gpu.allocate(this.#planes * this.planeBytes, "the KV cache");
  }

  plane(index: number): Address {
    return offset(this.#start, index, this.planeBytes);
  }

  async read(slots: readonly number[]): Promise<Uint8Array<ArrayBuffer>[]> {
    const blocks = slots.map((slot) => {
      const bytes = new Uint8Array(this.blockBytes);
      this.#move("readBlock", slot);
      this.gpu.download(bytes, this.#staging);
      return bytes;
    });
    this.gpu.synchronize();
    return blocks;
  }

  async write(blocks: readonly BlockWrite[]): Promise<void> {
    for (const { slot, bytes, copy } of blocks) {
      if (copy) this.copy(copy);
      this.gpu.upload(this.#staging, bytes);
      this.#move("writeBlock", slot);
    }
    this.gpu.synchronize();
  }

  copy({ from, to, count }: BlockCopy): void {
    const length = count * this.#slotLength;
    this.kernels.run(
      "copyInPlanes",
      this.#slot(from),
      this.#slot(to),
      this.#planes * length,
      this.#planeLength,
      length,
    );
  }

  cleanPage(slot: number): void {
    const length = this.shape.pageBlocks * this.#slotLength;
    this.kernels.run("zeroNonFinite", this.#slot(slot), this.#planes * length, this.#planeLength, length);
  }

  #move(kernel: "readBlock" | "writeBlock", slot: number): void {
    const { kvHeads, headSize } = this.kv;
    const lengths = [this.#planes * this.#slotLength, this.#planeLength] as const;
    this.kernels.run(kernel, this.#slot(slot), this.#staging, ...lengths, this.shape.blockSize, kvHeads, headSize);
  }

  /** In the first plane. */
  #slot(slot: number): Address {
    return offset(this.#start, slot * this.#slotLength, HALF_BYTES);
  }
}
