import type {
  AttentionSpec,
  DecoderSpec,
  ExpertsSpec,
  Linear,
  MlpSpec,
  TensorSpec,
} from "../../../model/decoder-spec.js";
import { expertAttributes } from "../convert/expert-nodes.js";
import { expertMatrices } from "../convert/expert-tensors.js";
import { DataType, GraphBuilder, tensorType } from "../convert/graph-builder.js";
import { productAttributes } from "../convert/weighted-graph.js";
import { PagedLayers } from "../gpu/paged-layers.js";
import { PagedPort } from "../gpu/paged-ports.js";
import { FusedOp } from "./fused-ops.js";
import { AS_THEY_ARE, type HalfType, type Transposition } from "./kernels.js";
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
  /** How the pieces' values are rearranged on their way. */
  transposition: Transposition;
}

/**
 * Builds a decoder's graph for CUDA. Its weights are inputs, so they go from their files to the GPU with no copy in
 * host memory. `weights` must have the position tables too.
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
    override readonly floatType: DataType,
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

  /** One projection of every expert, and its bias. The rows of an expert that has two matrices alternate. */
  experts({ weight, bias }: Linear, matrices: readonly TensorSpec[]): string[] {
    const [rows, columns] = matrices[0]!.shape as [number, number];
    return [
      this.#stack(matrices, 0, weight.shape, [weight.shape[1]! / rows, rows, columns]),
      bias ? this.tensor(bias) : "",
    ];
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
    const [rows, columns] = [this.#rowsOf(tensors), tensors[0]!.shape[1]!];
    return this.#stack(tensors, 0, [columns, rows], [rows, columns, 1]);
  }

  /** One part of each tensor, each below the last. */
  #stack(tensors: readonly TensorSpec[], part: number, dims: readonly number[], transposition = AS_THEY_ARE): string {
    const name = `${tensors[0]!.name}.${part}.${dims.length}d`;
    if (this.inputs.has(name)) return name;
    const pieces = tensors.map((tensor) => this.weights.get(tensor.name)!.parts[part]!);
    const type = pieces[0]!.dtype === "U8" ? DataType.UINT8 : this.floatType;
    this.inputs.set(name, { name, type, dims, pieces, transposition });
    this.input(name, tensorType(type, dims));
    return name;
  }
}

class CudaGraph extends PagedLayers<InputsGraph> {
  build(): Uint8Array {
    const { graph, spec } = this;
    const { hiddenSize, vocabSize, tiedEmbeddings, family } = spec.architecture;
    this.declarePages(graph.floatType, 3);
    graph.input(CudaPort.tokenPositions, tensorType(DataType.INT32, ["tokens"]));
    graph.input(CudaPort.isMedia, tensorType(DataType.INT32, ["tokens", 1]));
    graph.input(CudaPort.mediaRows, tensorType(graph.floatType, ["tokens", hiddenSize]));
    graph.output(CudaPort.logits, tensorType(graph.floatType, ["wanted", vocabSize]));
    const isMedia = graph.cast(CudaPort.isMedia, DataType.BOOL);
    const embedded = graph.apply("Where", [
      isMedia,
      CudaPort.mediaRows,
      graph.lookUp(spec.embedding, PagedPort.tokens),
    ]);
    const states = this.decode(embedded, PagedPort.wanted);
    const head = tiedEmbeddings ? spec.embedding : spec.head;
    this.addLogits(CudaPort.logits, (output) => graph.multiply(states, [head], output));
    return graph.serialize(family);
  }

  protected override attend(input: string, attention: AttentionSpec, index: number): string {
    const { graph } = this;
    const { rope, qkNorms } = attention;
    const packed = this.projectPacked(input, attention, CudaPort.tokenPositions);
    // The fused operator rotates whole heads.
    if (!rope || rope.dimensions) return this.pagedAttention([packed], attention, index);
    const scales = qkNorms?.map((norm) => this.normScale(norm));
    const inputs = [packed, CudaPort.tokenPositions, ...this.rotaryOf(attention), ...(scales ?? [])];
    const projections = ["queries", "keys", "values"].map((name) => graph.uniqueName(name));
    graph.node(scales ? FusedOp.normalizeAndRotate : FusedOp.rotate, inputs, projections);
    return this.pagedAttention(projections, attention, index);
  }

  protected override mixExperts(input: string, scores: string, experts: ExpertsSpec): string {
    const { graph } = this;
    const { gateUp, down } = expertMatrices(experts);
    const weights = [...graph.experts(experts.gateUp, gateUp), ...graph.experts(experts.down, down)];
    return graph.apply("com.microsoft:MoE", [input, scores, ...weights], expertAttributes(experts));
  }

  protected override gatedUnit(both: string, activation: MlpSpec["activation"]): string {
    return activation ? super.gatedUnit(both, activation) : this.graph.apply(FusedOp.swiglu, [both]);
  }
}
