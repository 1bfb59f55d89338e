import type { InferenceSession, Tensor } from "onnxruntime-node";
import type { BlockCopier, BlockWrite, CacheShape } from "../../model-runner.js";
import { type KvShape, kvBytesPerToken } from "../kv-shape.js";
import { loadRuntime } from "../runtime.js";
import { planePort } from "./paged-ports.js";
import { buildPlaneGraph, buildReadGraph, buildWriteGraph, writtenPort } from "./pool-graphs.js";
import { openGraph } from "./providers.js";

/** About the most that crosses the bus in one run, which bounds the scratch memory on both sides. */
const COPY_BYTES = 32 * 1024 * 1024;

/** The block pool, in f16 on a GPU. Blocks leave and enter it in `KV_LAYOUT`, as a CPU worker keeps them. */
export class GpuPool implements BlockCopier {
  readonly blockBytes: number;
  /** By port. */
  readonly planes: Record<string, Tensor> = {};
  readonly #written: Record<string, Tensor> = {};
  readonly #blockDims: number[];
  #maker: InferenceSession | undefined;
  #reader: InferenceSession | undefined;
  #writer: InferenceSession | undefined;

  constructor(
    private readonly shape: KvShape,
    private readonly cache: CacheShape,
  ) {
    this.blockBytes = cache.blockSize * kvBytesPerToken(shape);
    this.#blockDims = [2 * shape.layers, shape.kvHeads, cache.blockSize, shape.headSize];
  }

  /** Call `close` even if this fails. */
  async allocate(): Promise<void> {
    const { Tensor } = await loadRuntime();
    const { shape } = this;
    const { blockCount, blockSize } = this.cache;
    // The binding cannot allocate on a GPU, but it can leave an output there, which lives as long as its session.
    const graph = buildPlaneGraph([blockCount, blockSize, shape.kvHeads, shape.headSize]);
    this.#maker = await openGraph(graph, { preferredOutputLocation: "gpu-buffer" });
    for (let index = 0; index < 2 * shape.layers; index++) {
      const { plane } = await this.#maker.run({ zero: new Tensor("float16", new Uint16Array(1)) });
      this.planes[planePort(index)] = this.#written[writtenPort(index)] = plane!;
    }
    this.#reader = await openGraph(buildReadGraph(shape, blockSize));
    this.#writer = await openGraph(buildWriteGraph(shape, blockSize));
  }

  async read(slots: readonly number[]): Promise<Uint8Array<ArrayBuffer>[]> {
    const { Tensor } = await loadRuntime();
    const copies: Uint8Array<ArrayBuffer>[] = [];
    for (const group of this.#groups(slots)) {
      const inputs = { ...this.planes, slots: new Tensor(Int32Array.from(group), [group.length, 1]) };
      const { buffer } = (await this.#reader!.run(inputs)).blocks!.data as Float32Array<ArrayBuffer>;
      const all = new Uint8Array(buffer);
      // Each block is handed to another thread with its whole buffer.
      if (group.length === 1) copies.push(all);
      else copies.push(...group.map((_, index) => all.slice(index * this.blockBytes, (index + 1) * this.blockBytes)));
    }
    return copies;
  }

  async write(blocks: readonly BlockWrite[]): Promise<void> {
    const { Tensor } = await loadRuntime();
    for (const group of this.#groups(blocks)) {
      const all = new Uint8Array(group.length * this.blockBytes);
      for (const [index, { bytes }] of group.entries()) all.set(bytes, index * this.blockBytes);
      const slots = BigInt64Array.from(group, ({ slot }) => BigInt(slot));
      const inputs = {
        ...this.planes,
        slots: new Tensor(slots, [group.length, 1, 1]),
        blocks: new Tensor(new Float32Array(all.buffer), [group.length, ...this.#blockDims]),
      };
      // What comes back are new handles on the planes, which own nothing and are not garbage collected.
      for (const handle of Object.values(await this.#writer!.run(inputs, this.#written))) handle.dispose();
    }
  }

  async close(): Promise<void> {
    for (const plane of Object.values(this.planes)) plane.dispose();
    for (const session of [this.#writer, this.#reader, this.#maker]) await session?.release();
  }

  *#groups<Item>(items: readonly Item[]): Generator<readonly Item[]> {
    const size = Math.ceil(COPY_BYTES / this.blockBytes);
    for (let start = 0; start < items.length; start += size) yield items.slice(start, start + size);
  }
}
