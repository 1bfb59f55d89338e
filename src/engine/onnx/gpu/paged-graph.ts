import type { GraphProto, NodeProto } from "onnx-buf";
import type { Architecture } from "../../../model/architecture.js";
import { type Attributes, DataType, GraphBuilder, tensorType } from "../convert/graph-builder.js";
import { Port, pastPort } from "../graph-ports.js";
import { addPeaks } from "./greedy-picks.js";
import { PagedPort, planePort } from "./paged-ports.js";
import { addQuantizedProduct, type ProductKernel } from "./quantized-product.js";
import { integerOf, isProduct, SourceGraph } from "./source-graph.js";

/**
 * Rewrites a converted decoder for a GPU: f16 throughout, and attention that reads and extends the block pool where it
 * lies. It names the same weights file, so one conversion and one fingerprint serve every device.
 */
export function buildPagedGraph(
  source: GraphProto,
  architecture: Architecture,
  sampledVocabSize: number,
  kernel: ProductKernel,
): Uint8Array {
  return new PagedGraph(new SourceGraph(source), architecture, kernel).build(sampledVocabSize);
}

class PagedGraph {
  readonly #graph = new GraphBuilder("paged_");
  /** The new name of each value that has been carried over. */
  readonly #names = new Map([
    ["", ""],
    [Port.tokens, PagedPort.tokens],
    [Port.wanted, PagedPort.wanted],
  ] as [string, string][]);

  constructor(
    private readonly source: SourceGraph,
    private readonly architecture: Architecture,
    private readonly kernel: ProductKernel,
  ) {}

  build(sampledVocabSize: number): Uint8Array {
    const graph = this.#graph;
    this.#declarePorts(sampledVocabSize);
    // Layer by layer, which keeps the recursion shallow.
    for (const { opType, output } of this.source.nodes) if (opType === "GroupQueryAttention") this.#value(output[0]!);
    const bounds = [[0], [sampledVocabSize], [1]].map((values) => graph.integers(values));
    const logits = graph.cast(graph.apply("Slice", [this.#value(Port.logits), ...bounds]), DataType.FLOAT);
    graph.node("Gather", [logits, PagedPort.fetched], [PagedPort.logits]);
    addPeaks(graph, logits, sampledVocabSize, PagedPort.peaks);
    return graph.serialize(this.architecture.family);
  }

  #declarePorts(sampledVocabSize: number): void {
    const { layers, hiddenSize, kvHeads, headSize } = this.architecture;
    const graph = this.#graph;
    const integers = (name: string, ...shape: (string | number)[]): void =>
      graph.input(name, tensorType(DataType.INT32, shape));
    integers(PagedPort.tokens, "tokens");
    integers(PagedPort.starts, "starts");
    integers(PagedPort.positions, "rows");
    integers(PagedPort.slots, "rows", "blocks");
    integers(PagedPort.bounds, 2);
    integers(PagedPort.sources, "tokens");
    integers(PagedPort.wanted, "wanted");
    integers(PagedPort.fetched, "fetched");
    graph.input(PagedPort.mediaRows, tensorType(DataType.FLOAT, ["media", hiddenSize]));
    for (let plane = 0; plane < 2 * layers; plane++) {
      graph.input(planePort(plane), tensorType(DataType.FLOAT16, ["slots", "block_size", kvHeads, headSize]));
      this.#names.set(pastPort(plane), planePort(plane));
    }
    graph.output(PagedPort.logits, tensorType(DataType.FLOAT, ["fetched", sampledVocabSize]));
    graph.output(PagedPort.peaks, tensorType(DataType.FLOAT, ["wanted", 2]));
  }

  /** Carries a value over, with all that it needs. The runtime folds what is done to constants as it loads. */
  #value(name: string): string {
    const known = this.#names.get(name);
    if (known !== undefined) return known;
    const constant = this.source.constant(name);
    if (constant) {
      this.#graph.adopt(constant);
      this.#names.set(name, constant.dataType === DataType.FLOAT ? this.#graph.cast(name, DataType.FLOAT16) : name);
    } else {
      this.#carry(this.source.producer(name));
    }
    return this.#names.get(name)!;
  }

  #carry(node: NodeProto): void {
    const first = node.output[0]!;
    if (isProduct(node)) this.#names.set(first, this.#multiply([node]));
    else if (node.opType === "GroupQueryAttention") this.#names.set(first, this.#attend(node));
    else if (node.opType === "ScatterND") this.#names.set(first, this.#placeMedia(this.#value(node.input[0]!)));
    else {
      this.#graph.adopt({ ...node, input: node.input.map((input) => this.#value(input)) });
      for (const output of node.output) this.#names.set(output, output);
    }
  }

  #placeMedia(embedded: string): string {
    const graph = this.#graph;
    const all = graph.apply("Concat", [embedded, graph.cast(PagedPort.mediaRows, DataType.FLOAT16)], { axis: 0n });
    return graph.apply("Gather", [all, PagedPort.sources]);
  }

  /** Products of one input become one, with their outputs side by side. */
  #multiply(products: readonly NodeProto[]): string {
    const graph = this.#graph;
    const first = products[0]!;
    const input = this.#value(first.input[0]!);
    const weights = first.input.slice(1).map((_, index) => this.#stack(products, index + 1));
    if (first.opType === "FusedMatMul") return graph.apply("MatMul", [input, graph.transpose(weights[0]!, [1, 0])]);
    const [columns, bits, blockSize] = ["K", "bits", "block_size"].map((name) => Number(integerOf(first, name)));
    const rows = products.reduce((sum, product) => sum + Number(integerOf(product, "N")), 0);
    const matrix = { weights, rows, columns: columns!, bits: bits!, blockSize: blockSize! };
    // The head has enough tiles to fill a GPU.
    return addQuantizedProduct(graph, input, matrix, first.output[0] === Port.logits ? "tiles" : this.kernel);
  }

  /** One input of each node, each below the last. */
  #stack(nodes: readonly NodeProto[], index: number): string {
    const parts = nodes.map(({ input }) => this.#value(input[index]!));
    return parts.length === 1 ? parts[0]! : this.#graph.apply("Concat", parts, { axis: 0n });
  }

  #attend({ input }: NodeProto): string {
    const { heads, kvHeads, qkNorm, normEpsilon } = this.architecture;
    const chains = input.slice(0, qkNorm ? 3 : 1).map((name) => this.source.chainFromProduct(name));
    const nodesOf = (operator: string): NodeProto[] => chains.flat().filter(({ opType }) => opType === operator);
    const product = this.#multiply(chains.map((chain) => chain[0]!));
    const biases = nodesOf("Add");
    const packed = biases.length > 0 ? this.#graph.apply("Add", [product, this.#stack(biases, 1)]) : product;
    const [queryNorm = "", keyNorm = ""] = nodesOf("SimplifiedLayerNormalization").map((norm) =>
      this.#stack([norm], 1),
    );
    const [keys, values, cos, sin] = [3, 4, 7, 8].map((index) => this.#value(input[index]!));
    const { starts, positions, slots, bounds } = PagedPort;
    const attributes: Attributes = { num_heads: BigInt(heads), kv_num_heads: BigInt(kvHeads), do_rotary: 1n };
    if (qkNorm) attributes.qk_norm_epsilon = normEpsilon;
    // With no outputs for the cache, the operator writes into its inputs.
    return this.#graph.apply(
      "com.microsoft:PagedAttention",
      [
        packed,
        "",
        "",
        keys!,
        values!,
        starts,
        positions,
        slots,
        cos!,
        sin!,
        "",
        "",
        queryNorm,
        keyNorm,
        "",
        "",
        bounds,
      ],
      attributes,
    );
  }
}
