import { DataType, tensorType } from "../../engine/onnx/convert/graph-builder.js";
import type { WeightedGraph } from "../../engine/onnx/convert/weighted-graph.js";
import type { Linear, TensorSpec } from "../../model/decoder-spec.js";
import type { EncoderLayer, EncoderSpec, Norm } from "../encoders/parts.js";
import { Port } from "./ports.js";
import { RowProducts } from "./row-product.js";

/** Tokens that lie this far apart, or farther, share the last bucket of a relative bias. */
const FARTHEST = 128;
/** In `q8`, how widely each product spreads its outliers. Wider is slower, and the MLP's input has the worst of them. */
const SPREADS = { qkv: 32, output: 1, up: 128, down: 16 };

/** Turns an encoder's spec into nodes. */
export class EncoderStack {
  readonly #products: RowProducts;

  constructor(
    private readonly graph: WeightedGraph,
    private readonly spec: EncoderSpec,
  ) {
    this.#products = new RowProducts(graph);
  }

  /** Gives every token's last state, as `[rows, length, width]`. */
  build(): string {
    const { graph, spec } = this;
    const places = graph.indices(Port.tokens, 1);
    const bias = spec.relativeBias ? this.#relativeBias(spec.relativeBias, places) : "";
    let stream = this.#embed(places);
    for (const layer of spec.layers) stream = this.#mlp(this.#attend(stream, layer, bias), layer);
    return stream;
  }

  #embed(places: string): string {
    const { graph } = this;
    const { words, positions, paddingId, tokenTypes, embeddingNorm } = this.spec;
    // A table is read where it is mapped, a row at a time, so there is little to gain by quantizing it.
    const rowsOf = (table: TensorSpec, indices: string): string =>
      graph.apply("Gather", [graph.tensor(table), indices]);
    let sum = rowsOf(words, Port.tokens);
    if (tokenTypes) {
      graph.input(Port.tokenTypes, tensorType(DataType.INT32, ["rows", "length"]));
      // A model with one type has it for both texts of a pair.
      const lastType = graph.scalar(tokenTypes.shape[0]! - 1, DataType.INT32);
      sum = graph.apply("Add", [sum, rowsOf(tokenTypes, graph.apply("Min", [Port.tokenTypes, lastType]))]);
    }
    const placed = rowsOf(positions, paddingId === undefined ? places : this.#positionsAfter(paddingId));
    return this.#normalize(graph.apply("Add", [sum, placed]), embeddingNorm);
  }

  #positionsAfter(paddingId: number): string {
    const { graph } = this;
    const padding = graph.scalar(paddingId, DataType.INT32);
    const counts = graph.cast(graph.apply("Not", [graph.apply("Equal", [Port.tokens, padding])]), DataType.INT32);
    const counted = graph.apply("CumSum", [counts, graph.scalar(1, DataType.INT32)]);
    return graph.apply("Add", [graph.apply("Mul", [counted, counts]), padding]);
  }

  /** What every layer adds to its attention scores, as `[1, heads, length, length]`. */
  #relativeBias(table: TensorSpec, places: string): string {
    const { graph } = this;
    const { positions } = this.spec.sizes;
    const buckets = Array.from({ length: 2 * positions }, (_, index) => bucketOf(index - positions, table.shape[0]!));
    const byOffset = graph.transpose(graph.apply("Gather", [graph.tensor(table), graph.integers(buckets)]), [1, 0]);
    const keys = graph.apply("Add", [places, graph.integers([positions])]);
    const offsets = graph.apply("Sub", [keys, graph.reshape(places, [-1, 1])]);
    return graph.apply("Unsqueeze", [graph.apply("Gather", [byOffset, offsets], { axis: 1n }), graph.integers([0])]);
  }

  #attend(stream: string, { qkv, output, attentionNorm }: EncoderLayer, scoreBias: string): string {
    const { graph } = this;
    const biases = graph.layout.add(qkv.map(biasOf), 32);
    const inputs = [
      ...this.#multiply(stream, qkv, SPREADS.qkv),
      graph.external(DataType.FLOAT, [biases.rows], biases.values),
    ];
    const attended = graph.apply("com.microsoft:MultiHeadAttention", [...inputs, "", scoreBias], {
      num_heads: BigInt(this.spec.sizes.heads),
    });
    return this.#addAndNormalize(this.#multiply(attended, [output], SPREADS.output)[0]!, output, stream, attentionNorm);
  }

  #mlp(stream: string, { up, down, mlpNorm }: EncoderLayer): string {
    const activated = this.#activate(this.#multiply(stream, [up], SPREADS.up)[0]!, this.graph.tensor(biasOf(up)));
    return this.#addAndNormalize(this.#multiply(activated, [down], SPREADS.down)[0]!, down, stream, mlpNorm);
  }

  #activate(product: string, bias: string): string {
    const { graph } = this;
    const { activation } = this.spec.sizes;
    if (activation === "relu") return graph.apply("Relu", [graph.apply("Add", [product, bias])]);
    return graph.apply(activation === "gelu" ? "com.microsoft:BiasGelu" : "com.microsoft:FastGelu", [product, bias]);
  }

  /** The products without their biases, which the operators that follow add as they go. */
  #multiply(input: string, linears: readonly Linear[], spread: number): string[] {
    const { graph } = this;
    const weights = linears.map(({ weight }) => weight);
    if (graph.precision === "q8") return this.#products.multiply(input, weights, spread);
    return weights.map((weight) => graph.linear(input, [{ weight }]));
  }

  /** Not with `Add`, which the runtime would fuse with the norm into an operator that takes three times as long. */
  #addAndNormalize(product: string, linear: Linear, stream: string, norm: Norm): string {
    const { graph } = this;
    return this.#normalize(graph.apply("Sum", [product, stream, graph.tensor(biasOf(linear))]), norm);
  }

  #normalize(input: string, norm: Norm): string {
    const weights = norm.map((tensor) => this.graph.tensor(tensor));
    return this.graph.apply("LayerNormalization", [input, ...weights], {
      axis: -1n,
      epsilon: this.spec.sizes.normEpsilon,
    });
  }
}

const biasOf = ({ bias }: Linear): TensorSpec => bias!;

/** Half of the buckets are for keys after the query. Half of each half are for one distance each, and the rest widen. */
function bucketOf(offset: number, buckets: number): number {
  const [distance, exact] = [Math.abs(offset), buckets / 4];
  const widened = exact + Math.floor((exact * Math.log2(distance / exact)) / Math.log2(FARTHEST / exact));
  return (offset > 0 ? 2 * exact : 0) + (distance < exact ? distance : Math.min(widened, 2 * exact - 1));
}
