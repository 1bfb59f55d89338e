import { messageOf } from "../../../common/stator-error.js";
import type { CacheShape } from "../../model-runner.js";
import { BoundSession } from "../c-api/bound-session.js";
import type { TensorView } from "../c-api/tensor-values.js";
import { DataType } from "../convert/graph-builder.js";
import { PagedPort, planePort } from "../gpu/paged-ports.js";
import { type Batch, type BatchShape, MOST_ROWS, MOST_TOKENS, SLAB, slabLength } from "./batch.js";
import { buildCudaGraph, CudaPort, HALF_TYPES } from "./cuda-graph.js";
import type { CudaModel } from "./cuda-model.js";
import { CudaPool } from "./cuda-pool.js";
import type { PagedDevice } from "./cuda-runner.js";
import { type Address, Gpu, type Marker, offset, outOfMemory } from "./driver.js";
import { fusedOps } from "./fused-ops.js";
import { AS_THEY_ARE, HALF_BYTES, type HalfType, Kernels } from "./kernels.js";
import { loadWheel, runtimeWithProvider } from "./libraries.js";
import { positionWeights } from "./stored-weights.js";
import { uploadWeights } from "./upload-weights.js";
import { NVIDIA_WHEELS } from "./wheels.js";

const INT_BYTES = 4;
const FLOAT_BYTES = 4;
const NO_GRAPH = -1;
/** How ONNX Runtime's arena, cuBLAS and CUDA say it. */
const NO_MEMORY = /Failed to allocate memory|ALLOC_FAILED|out of memory/;

export interface CudaDeviceOptions {
  model: CudaModel;
  cache: CacheShape;
  sampledVocabSize: number;
  half: HalfType;
}

/** A batch's pinned memory on the host. There are two, so that one can be packed while the other runs. */
interface Lane {
  slab: Int32Array;
  picks: Int32Array;
  done: Marker;
}

/** A model on a GPU: its weights, its pool, and the session that computes a batch. */
export class CudaDevice implements PagedDevice {
  readonly shape: BatchShape;
  readonly pool: CudaPool;
  readonly #kernels: Kernels;
  readonly #lanes: Lane[];
  readonly #logitRow: Float32Array;
  /** A captured graph keeps its addresses, so every batch has these. */
  readonly #memory: Record<"slab" | "media" | "floats" | "logits" | "picks", Address>;
  /** Attention reads these on the host, which spares each layer a wait for the GPU. */
  readonly #bounds = new Int32Array(3);
  #session: BoundSession | undefined;

  private constructor(
    private readonly gpu: Gpu,
    private readonly options: CudaDeviceOptions,
  ) {
    const { model, cache, sampledVocabSize, half } = options;
    const { hiddenSize, vocabSize, contextLength } = model.architecture;
    const { blockSize, blockCount, pageBlocks = 1 } = cache;
    const pages = blockCount / pageBlocks;
    const width = Math.min(pages, Math.ceil(contextLength / blockSize / pageBlocks));
    this.shape = { blockSize, pageBlocks, width, sparePage: pages, hiddenSize, sampledVocabSize };
    this.#kernels = new Kernels(gpu, half);
    const slabBytes = slabLength(this.shape) * INT_BYTES;
    const allocate = (bytes: number): Address => gpu.allocate(bytes, "a step");
    this.#memory = {
      slab: allocate(slabBytes),
      media: allocate(MOST_TOKENS * hiddenSize * HALF_BYTES),
      floats: allocate(Math.max(MOST_TOKENS * hiddenSize, vocabSize) * FLOAT_BYTES),
      logits: allocate(MOST_ROWS * vocabSize * HALF_BYTES),
      picks: allocate(MOST_ROWS * INT_BYTES),
    };
    this.#lanes = [0, 1].map(() => ({
      slab: new Int32Array(gpu.allocatePinned(slabBytes)).fill(0),
      picks: new Int32Array(gpu.allocatePinned(MOST_ROWS * INT_BYTES)),
      done: gpu.marker(),
    }));
    this.#logitRow = new Float32Array(gpu.allocatePinned(sampledVocabSize * FLOAT_BYTES));
    this.pool = new CudaPool(gpu, this.#kernels, model.architecture, this.shape);
  }

  static async open(options: CudaDeviceOptions): Promise<CudaDevice> {
    const gpu = new Gpu();
    let device: CudaDevice | undefined;
    try {
      for (const wheel of NVIDIA_WHEELS) loadWheel(wheel);
      device = new CudaDevice(gpu, options);
      await device.#load();
      return device;
    } catch (error) {
      (device ?? gpu).close();
      throw error;
    }
  }

  nextSlab(): Int32Array {
    return this.#lanes.reverse()[0]!.slab;
  }

  launch(batch: Batch): () => Int32Array {
    const { gpu, shape } = this;
    const [kernels, memory] = [this.#kernels, this.#memory];
    const { slab, picks, done } = this.#lanes[0]!;
    gpu.upload(memory.slab, slab.subarray(0, slabLength(shape, batch.rows)));
    if (batch.feedsPicks) kernels.run("feedPicks", this.#inSlab("tokens"), memory.picks, batch.tokens);
    for (const { index, embeddings } of batch.media) {
      gpu.upload(memory.floats, embeddings);
      kernels.run(
        "narrowF32",
        memory.floats,
        memory.media,
        embeddings.length,
        index * shape.hiddenSize,
        ...AS_THEY_ARE,
      );
    }
    this.#forward(batch);
    const { vocabSize } = this.options.model.architecture;
    const sampling = this.#inSlab("sampling");
    kernels.sample(batch.logitRows, memory.logits, vocabSize, shape.sampledVocabSize, sampling, memory.picks);
    gpu.download(picks, memory.picks);
    done.record();
    return () => {
      done.wait();
      return picks;
    };
  }

  logits(row: number): Float32Array {
    const { logits, floats } = this.#memory;
    const start = offset(logits, row * this.options.model.architecture.vocabSize, HALF_BYTES);
    this.#kernels.run("widenAll", start, floats, this.#logitRow.length);
    this.gpu.download(this.#logitRow, floats);
    this.gpu.synchronize();
    return this.#logitRow;
  }

  close(): void {
    this.#session?.close();
    this.gpu.close();
  }

  async #load(): Promise<void> {
    const { gpu, pool, shape } = this;
    const { model, half } = this.options;
    const tables = positionWeights(model.spec, shape.width * shape.pageBlocks * shape.blockSize);
    const { graph, inputs } = buildCudaGraph(model.spec, new Map([...model.weights, ...tables]), half);
    const weights = await uploadWeights(gpu, this.#kernels, inputs);
    const provider = { name: "CUDA", options: { enable_cuda_graph: "1" }, stream: gpu.stream } as const;
    const customOps = fusedOps(this.#kernels, model.architecture, HALF_TYPES[half]);
    // At the first use of a count of rows up to 64, the runtime times its own kernels against cuBLAS's.
    const config = { "ep.cuda.enable_gemm_auto_tune": "1" };
    const library = runtimeWithProvider();
    const session = new BoundSession(graph, { library, threads: 1, config, provider, customOps });
    this.#session = session;
    for (const [name, tensor] of weights) session.bindInput(name, tensor);
    for (let plane = 0; plane < 2 * model.architecture.layers; plane++) {
      session.bindInput(planePort(plane), this.#halves(pool.plane(plane), pool.dims));
    }
    session.bindInput(PagedPort.bounds, { type: DataType.INT32, dims: [3], data: this.#bounds });
  }

  /** The first run with a `graphId` captures its graph, and later ones replay it. */
  #forward({ rows, tokens, logitRows, bounds, graphId = NO_GRAPH }: Batch): void {
    const session = this.#session!;
    const { hiddenSize, vocabSize } = this.options.model.architecture;
    session.bindInput(PagedPort.tokens, this.#integers("tokens", [tokens]));
    session.bindInput(PagedPort.starts, this.#integers("starts", [rows + 1]));
    session.bindInput(PagedPort.positions, this.#integers("positions", [rows]));
    session.bindInput(PagedPort.slots, this.#integers("pages", [rows, this.shape.width]));
    session.bindInput(PagedPort.wanted, this.#integers("wanted", [logitRows]));
    session.bindInput(CudaPort.tokenPositions, this.#integers("tokenPositions", [tokens]));
    session.bindInput(CudaPort.isMedia, this.#integers("isMedia", [tokens, 1]));
    session.bindInput(CudaPort.mediaRows, this.#halves(this.#memory.media, [tokens, hiddenSize]));
    session.bindOutput(CudaPort.logits, this.#halves(this.#memory.logits, [logitRows, vocabSize]));
    this.#bounds.set(bounds);
    try {
      session.run({ gpu_graph_id: String(graphId), disable_synchronize_execution_providers: "1" });
    } catch (cause) {
      if (!NO_MEMORY.test(messageOf(cause))) throw cause;
      throw outOfMemory(this.gpu.facts(), `a step of ${tokens} tokens needs more`, cause);
    }
  }

  #inSlab(part: keyof typeof SLAB): Address {
    return offset(this.#memory.slab, SLAB[part], INT_BYTES);
  }

  #integers(part: keyof typeof SLAB, dims: number[]): TensorView {
    return tensorAt(this.#inSlab(part), DataType.INT32, INT_BYTES, dims);
  }

  #halves(address: Address, dims: number[]): TensorView {
    return tensorAt(address, HALF_TYPES[this.options.half], HALF_BYTES, dims);
  }
}

function tensorAt(address: Address, type: DataType, bytesEach: number, dims: number[]): TensorView {
  return { type, dims, data: { address, byteLength: dims.reduce((bytes, size) => bytes * size, bytesEach) } };
}
