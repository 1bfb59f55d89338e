import type { AttentionSpec, DecoderSpec, Linear, TensorSpec } from "../../../model/decoder-spec.js";
import { DataType, GraphBuilder, tensorType } from "../convert/graph-builder.js";
import { productAttributes } from "../convert/weighted-graph.js";
import { PagedLayers } from "../gpu/paged-layers.js";
import { PagedPort } from "../gpu/paged-ports.js";
import { FusedOp } from "./fused-ops.js";
import type { HalfType } from "./kernels.js";
import type { Piece, StoredWeights } from "./stored-weights.js";

export const HALF_TYPES = { f16: DataType.FLOAT16, bf16: DataType.BFLOAT16 };

/** Besides those that it shares with WebGPU's graph. */
export const CudaPort = {
  /** In: int32 [tokens]. */
  tokenPositions: "token_positions",
  /** In: int32 [tokens, 1], not 0 for a token whose embedding is replaced. */
  isMedia: "is_media",
  /** In: 16-bit [tokens, hidden size], what replaces it. */
  mediaRows: "media_rows",
  /** Out: 16-bit [wanted, vocabulary]. */
  logits: "logits",
} as const;

/** An input of the graph that holds these pieces end to end. */
export interface WeightInput {
  name: string;
  type: DataType;
  dims: readonly number[];
  pieces: Piece[];
  /** Whether the pieces are the columns of this matrix, not its rows. */
  isTransposed: boolean;
}

/**
 * Builds a decoder's graph for CUDA. Its weights are inputs, so they go from their files to the GPU with no copy in
 * host memory. `weights` must have the rotary tables too.
 */
export function buildCudaGraph(
  spec: DecoderSpec,
  weights: StoredWeights,
  half: HalfType,
): { graph: Uint8Array; inputs: WeightInput[] } {
  const graph = new InputsGraph(weights, HALF_TYPES[half]);
  return { graph: new CudaGraph(graph, spec).build(), inputs: [...graph.inputs.values()] };
}

class InputsGraph extends GraphBuilder {
  readonly inputs = new Map<string, WeightInput>();

  constructor(
    private readonly weights: StoredWeights,
    readonly half: DataType,
  ) {
    super();
  }

  tensor(tensor: TensorSpec): string {
    return this.#stack([tensor], 0, [this.#rowsOf([tensor]), ...tensor.shape.slice(1)]);
  }

  linear(input: string, linears: readonly Linear[]): string {
    const weights = linears.map(({ weight }) => weight);
    const biases = linears.flatMap(({ bias }) => bias ?? []);
    const product = this.uniqueName("product");
    if (this.weights.get(weights[0]!.name)!.scheme) this.multiply(input, weights, product);
    else this.node("MatMul", [input, this.#transposed(weights)], [product]);
    return biases.length === 0 ? product : this.apply("Add", [product, this.#stack(biases, 0, [this.#rowsOf(biases)])]);
  }

  /** Takes the weights as they are stored, so a head can share them with its embedding table. */
  multiply(input: string, tensors: readonly TensorSpec[], output: string): void {
    const [rows, columns] = [this.#rowsOf(tensors), tensors[0]!.shape[1]!];
    const { scheme, parts } = this.weights.get(tensors[0]!.name)!;
    if (!scheme) {
      this.node("Gemm", [input, this.#stack(tensors, 0, [rows, columns])], [output], { transB: 1n });
      return;
    }
    const blocks = columns / scheme.blockSize;
    const dims = [
      [rows, blocks, (scheme.blockSize * scheme.bits) / 8],
      [rows, blocks],
      [rows, Math.ceil(blocks / 2)],
    ];
    const inputs = parts.map((_, part) => this.#stack(tensors, part, dims[part]!));
    this.node("com.microsoft:MatMulNBits", [input, ...inputs], [output], productAttributes({ ...scheme, rows }));
  }

  lookUp(table: TensorSpec, tokens: string): string {
    const { scheme } = this.weights.get(table.name)!;
    if (!scheme) return this.apply("Gather", [this.tensor(table), tokens]);
    const [rows, columns] = table.shape as [number, number];
    const codes = this.#stack([table], 0, [rows, (columns * scheme.bits) / 8]);
    return this.gatherQuantized(codes, tokens, this.#stack([table], 1, [rows, columns / scheme.blockSize]), scheme);
  }

  #rowsOf(tensors: readonly TensorSpec[]): number {
    return tensors.reduce((sum, { name }) => sum + this.weights.get(name)!.rows, 0);
  }

  /** cuBLAS has better kernels for a few rows this way round: a small model decodes one row 15% faster. */
  #transposed(tensors: readonly TensorSpec[]): string {
    return this.#stack(tensors, 0, [tensors[0]!.shape[1]!, this.#rowsOf(tensors)], true);
  }

  /** One part of each tensor, each below the last. */
  #stack(tensors: readonly TensorSpec[], part: number, dims: readonly number[], isTransposed = false): string {
    const name = `${tensors[0]!.name}.${part}.${dims.length}d`;
    if (this.inputs.has(name)) return name;
    const pieces = tensors.map((tensor) => this.weights.get(tensor.name)!.parts[part]!);
    const type = pieces[0]!.dtype === "U8" ? DataType.UINT8 : this.half;
    this.inputs.set(name, { name, type, dims, pieces, isTransposed });
    this.input(name, tensorType(type, dims));
    return name;
  }
}

class CudaGraph extends PagedLayers<InputsGraph> {
  build(): Uint8Array {
    const { graph, spec } = this;
    const { hiddenSize, vocabSize, tiedEmbeddings, family } = spec.architecture;
    this.declarePages(graph.half, 3);
    graph.input(CudaPort.tokenPositions, tensorType(DataType.INT32, ["tokens"]));
    graph.input(CudaPort.isMedia, tensorType(DataType.INT32, ["tokens", 1]));
    graph.input(CudaPort.mediaRows, tensorType(graph.half, ["tokens", hiddenSize]));
    graph.output(CudaPort.logits, tensorType(graph.half, ["wanted", vocabSize]));
    const isMedia = graph.cast(CudaPort.isMedia, DataType.BOOL);
    const embedded = graph.apply("Where", [
      isMedia,
      CudaPort.mediaRows,
      graph.lookUp(spec.embedding, PagedPort.tokens),
    ]);
    const states = this.decode(embedded, PagedPort.wanted);
    graph.multiply(states, [tiedEmbeddings ? spec.embedding : spec.head], CudaPort.logits);
    return graph.serialize(family);
  }

  protected override attend(input: string, attention: AttentionSpec, index: number): string {
    const { graph } = this;
    const scales = attention.qkNorms?.map((norm) => graph.tensor(norm));
    const inputs = [graph.linear(input, attention.qkv), CudaPort.tokenPositions, ...this.rotary, ...(scales ?? [])];
    const projections = ["queries", "keys", "values"].map((name) => graph.uniqueName(name));
    graph.node(scales ? FusedOp.normalizeAndRotate : FusedOp.rotate, inputs, projections);
    return this.pagedAttention(projections, attention, index);
  }

  protected override swiglu(both: string): string {
    return this.graph.apply(FusedOp.swiglu, [both]);
  }
}
