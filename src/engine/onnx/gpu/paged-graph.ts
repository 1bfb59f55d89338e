import type { DecoderSpec, ExpertsSpec, Linear, TensorSpec } from "../../../model/decoder-spec.js";
import { addExperts } from "../convert/expert-nodes.js";
import { expertMatrices } from "../convert/expert-tensors.js";
import { DataType, type ExternalData, GraphBuilder, tensorType } from "../convert/graph-builder.js";
import type { FloatMatrix, WeightLayout } from "../convert/weight-layout.js";
import { declareMatrix } from "../convert/weighted-graph.js";
import { addPeaks } from "./greedy-picks.js";
import { PagedLayers } from "./paged-layers.js";
import { PagedPort } from "./paged-ports.js";
import { addQuantizedProduct, type ProductKernel } from "./quantized-product.js";

/**
 * Builds a decoder's graph for WebGPU: f16 throughout, and attention that reads and extends the block pool in place.
 * `layout` is that of the converted weights file, so one conversion and one fingerprint serve every device.
 */
export function buildPagedGraph(
  spec: DecoderSpec,
  layout: WeightLayout,
  sampledVocabSize: number,
  kernel: ProductKernel,
): Uint8Array {
  return new PagedGraph(new F16Graph(layout, kernel), spec).build(sampledVocabSize);
}

/** A graph that reads the weights where `layout` has put them, and computes with them in f16. */
class F16Graph extends GraphBuilder {
  override readonly floatType = DataType.FLOAT16;

  constructor(
    readonly layout: WeightLayout,
    private readonly kernel: ProductKernel,
  ) {
    super();
  }

  /** The runtime makes this cast once, as it loads the graph. */
  override external(dataType: DataType, shape: readonly number[], data: ExternalData): string {
    const constant = super.external(dataType, shape, data);
    return dataType === DataType.FLOAT ? this.cast(constant, DataType.FLOAT16) : constant;
  }

  tensor(tensor: TensorSpec): string {
    const [{ values }] = this.layout.find([tensor]) as [FloatMatrix];
    return this.external(DataType.FLOAT, tensor.shape, values);
  }

  linear(input: string, linears: readonly Linear[]): string {
    const weights = linears.map(({ weight }) => weight);
    const product = this.multiply(input, weights, this.kernel);
    const biases = this.layout.find(linears.flatMap(({ bias }) => bias ?? [])) as FloatMatrix[];
    if (biases.length === 0) return product;
    const bias = this.stack(biases.map(({ rows, values }) => this.external(DataType.FLOAT, [rows], values)));
    return this.apply("Add", [product, bias]);
  }

  /** One product for all these weights, even where the file holds them as several matrices. */
  multiply(input: string, tensors: readonly TensorSpec[], kernel: ProductKernel): string {
    const matrices = this.layout.find(tensors);
    const constants = matrices.map((matrix) => declareMatrix(this, matrix));
    const weights = constants[0]!.map((_, index) => this.stack(constants.map((own) => own[index]!)));
    const first = matrices[0]!;
    if (first.bits === 32) return this.apply("MatMul", [input, this.transpose(weights[0]!, [1, 0])]);
    const rows = matrices.reduce((sum, matrix) => sum + matrix.rows, 0);
    return addQuantizedProduct(this, input, { ...first, weights, rows }, kernel);
  }

  /** Each below the last. */
  stack(parts: string[]): string {
    return parts.length === 1 ? parts[0]! : this.apply("Concat", parts, { axis: 0n });
  }
}

class PagedGraph extends PagedLayers<F16Graph> {
  build(sampledVocabSize: number): Uint8Array {
    const { graph, spec } = this;
    this.#declarePorts(sampledVocabSize);
    const embedded = this.lookUp(graph.layout.find([spec.embedding])[0]!, PagedPort.tokens);
    const withMedia = graph.stack([embedded, graph.cast(PagedPort.mediaRows, DataType.FLOAT16)]);
    const states = this.decode(graph.apply("Gather", [withMedia, PagedPort.sources]), PagedPort.wanted);
    const head = spec.architecture.tiedEmbeddings ? spec.embedding : spec.head;
    const product = graph.uniqueName("logits");
    // The head is large enough for the tiled kernel to keep a GPU busy, however few the tokens.
    this.addLogits(product, (output) => graph.node("Identity", [graph.multiply(states, [head], "tiles")], [output]));
    const logits = graph.cast(graph.slice(product, 0, sampledVocabSize, 1), DataType.FLOAT);
    graph.node("Gather", [logits, PagedPort.fetched], [PagedPort.logits]);
    addPeaks(graph, logits, sampledVocabSize, PagedPort.peaks);
    return graph.serialize(spec.architecture.family);
  }

  protected override mixExperts(input: string, scores: string, experts: ExpertsSpec): string {
    const { graph } = this;
    const { gateUp, down } = expertMatrices(experts);
    return addExperts(graph, [input, scores], experts, graph.layout.find(gateUp)[0]!, graph.layout.find(down)[0]!);
  }

  #declarePorts(sampledVocabSize: number): void {
    const { hiddenSize } = this.spec.architecture;
    const { graph } = this;
    this.declarePages(DataType.FLOAT16, 2);
    graph.input(PagedPort.sources, tensorType(DataType.INT32, ["tokens"]));
    graph.input(PagedPort.fetched, tensorType(DataType.INT32, ["fetched"]));
    graph.input(PagedPort.mediaRows, tensorType(DataType.FLOAT, ["media", hiddenSize]));
    graph.output(PagedPort.logits, tensorType(DataType.FLOAT, ["fetched", sampledVocabSize]));
    graph.output(PagedPort.peaks, tensorType(DataType.FLOAT, ["wanted", 2]));
  }
}
