import { Code, StatorError } from "../../../common/stator-error.js";
import type { AttentionSpec, DecoderSpec, Linear, TensorSpec } from "../../../model/decoder-spec.js";
import { DecoderLayers } from "../convert/decoder-layers.js";
import { type Attributes, DataType, type ExternalData, GraphBuilder, tensorType } from "../convert/graph-builder.js";
import { rotaryTables } from "../convert/rotary.js";
import type { FloatMatrix, WeightLayout } from "../convert/weight-layout.js";
import { declareMatrix } from "../convert/weighted-graph.js";
import { addPeaks } from "./greedy-picks.js";
import { PagedPort, planePort } from "./paged-ports.js";
import { addQuantizedProduct, type ProductKernel } from "./quantized-product.js";

/** Every field of a spec that this graph honours. A model with any other is refused, until the field is added here. */
const SUPPORTED_FIELDS = new Set(
  Object.values({
    decoder: ["architecture", "embedding", "layers", "finalNorm", "head"],
    architecture: ["family", "multimodal", "contextLength", "normEpsilon", "rope", "tiedEmbeddings"],
    sizes: ["vocabSize", "hiddenSize", "intermediateSize", "heads", "kvHeads", "headSize"],
    rope: ["theta", "llama3", "factor", "lowFrequencyFactor", "highFrequencyFactor", "originalContextLength"],
    layer: ["attention", "mlp", "norm", "qkv", "qkNorms", "output", "gate", "up", "down"],
    weights: ["weight", "bias", "name", "shape"],
  }).flat(),
);

/** Throws, naming the field, if the paged graph would leave out any part of `spec`. */
export function checkPagedSupport(spec: DecoderSpec): void {
  const check = (part: unknown, path: string[]): void => {
    if (typeof part !== "object" || part === null) return;
    for (const [field, value] of Object.entries(part)) {
      if (value !== undefined && !Array.isArray(part) && !SUPPORTED_FIELDS.has(field)) {
        const feature = `${[...path, field].join(".")} of this ${spec.architecture.family} model`;
        throw new StatorError(Code.Unimplemented, `--device webgpu does not support ${feature}: use --device cpu`);
      }
      check(value, [...path, field]);
    }
  };
  check(spec, []);
}

/**
 * Builds a decoder's graph for a GPU: f16 throughout, and attention that reads and extends the block pool in place.
 * `layout` is that of the converted weights file, so one conversion and one fingerprint serve every device.
 */
export function buildPagedGraph(
  spec: DecoderSpec,
  layout: WeightLayout,
  sampledVocabSize: number,
  kernel: ProductKernel,
): Uint8Array {
  checkPagedSupport(spec);
  return new PagedGraph(new F16Graph(layout, kernel), spec).build(sampledVocabSize);
}

/** A graph that reads the weights where `layout` has put them, and computes with them in f16. */
class F16Graph extends GraphBuilder {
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

class PagedGraph extends DecoderLayers<F16Graph> {
  readonly #rotary = rotaryTables(this.spec.architecture).map((table) => this.graph.tensor(table));

  build(sampledVocabSize: number): Uint8Array {
    const { graph, spec } = this;
    this.#declarePorts(sampledVocabSize);
    const embedded = this.lookUp(graph.layout.find([spec.embedding])[0]!, PagedPort.tokens);
    const withMedia = graph.stack([embedded, graph.cast(PagedPort.mediaRows, DataType.FLOAT16)]);
    const states = this.decode(graph.apply("Gather", [withMedia, PagedPort.sources]), PagedPort.wanted);
    // The head is large enough for the tiled kernel to keep a GPU busy, however few the tokens.
    const product = graph.multiply(states, [spec.architecture.tiedEmbeddings ? spec.embedding : spec.head], "tiles");
    const logits = graph.cast(graph.slice(product, 0, sampledVocabSize, 1), DataType.FLOAT);
    graph.node("Gather", [logits, PagedPort.fetched], [PagedPort.logits]);
    addPeaks(graph, logits, sampledVocabSize, PagedPort.peaks);
    return graph.serialize(spec.architecture.family);
  }

  protected attend(input: string, { heads, kvHeads, qkv, qkNorms }: AttentionSpec, index: number): string {
    const { starts, positions, slots, bounds } = PagedPort;
    const packed = [this.graph.linear(input, qkv), "", ""];
    const cache = [planePort(2 * index), planePort(2 * index + 1), starts, positions, slots];
    const norms = qkNorms?.map((norm) => this.graph.tensor(norm)) ?? ["", ""];
    const attributes: Attributes = { num_heads: BigInt(heads), kv_num_heads: BigInt(kvHeads), do_rotary: 1n };
    if (qkNorms) attributes.qk_norm_epsilon = this.spec.architecture.normEpsilon;
    const inputs = [...packed, ...cache, ...this.#rotary, "", "", ...norms, "", "", bounds];
    // With no outputs for the cache, the operator writes into its inputs.
    return this.graph.apply("com.microsoft:PagedAttention", inputs, attributes);
  }

  #declarePorts(sampledVocabSize: number): void {
    const { layers, hiddenSize, kvHeads, headSize } = this.spec.architecture;
    const { graph } = this;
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
    }
    graph.output(PagedPort.logits, tensorType(DataType.FLOAT, ["fetched", sampledVocabSize]));
    graph.output(PagedPort.peaks, tensorType(DataType.FLOAT, ["wanted", 2]));
  }
}
