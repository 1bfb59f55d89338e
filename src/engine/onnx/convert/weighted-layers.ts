import { DataType, type GraphBuilder } from "./graph-builder.js";
import type { Matrix, WeightWriter } from "./weight-writer.js";

/** Has `MatMulNBits` multiply in 8-bit integers. It quantizes each token apart, so rows never affect each other. */
const INT8_ACCURACY = 4n;

/** Adds to a graph the layers that hold a checkpoint's weights. A `module` is a tensor's name without `.weight`. */
export class WeightedLayers {
  readonly #graph: GraphBuilder;
  readonly #weights: WeightWriter;
  readonly #bits: Matrix["bits"];

  /** `bits` applies to the matrices of `linear`. */
  constructor(graph: GraphBuilder, weights: WeightWriter, bits: Matrix["bits"]) {
    this.#graph = graph;
    this.#weights = weights;
    this.#bits = bits;
  }

  /**
   * Several modules become one product, with their outputs side by side, so the threads meet less often.
   * Either all of them have a bias or none has.
   */
  async linear(input: string, ...modules: string[]): Promise<string> {
    const weights = modules.map((module) => `${module}.weight`);
    const biases = modules.map((module) => `${module}.bias`).filter((name) => this.#weights.has(name));
    const product = this.#graph.uniqueName("product");
    this.multiply(input, await this.#weights.matrix(weights, this.#bits), product);
    if (biases.length === 0) return product;
    const data = await this.#weights.vector(biases);
    const bias = this.#graph.external(DataType.FLOAT, [data.length / Float32Array.BYTES_PER_ELEMENT], data);
    return this.#graph.apply("Add", [product, bias]);
  }

  async layerNorm(input: string, module: string, epsilon: number): Promise<string> {
    const affine = [await this.tensor(`${module}.weight`), await this.tensor(`${module}.bias`)];
    return this.#graph.apply("LayerNormalization", [input, ...affine], { axis: -1n, epsilon });
  }

  /** A tensor in its own shape, unquantized. */
  async tensor(name: string): Promise<string> {
    return this.#graph.external(DataType.FLOAT, this.#weights.shapeOf(name), await this.#weights.vector([name]));
  }

  /** Names as `output` the input times the matrix's transpose. */
  multiply(input: string, matrix: Matrix, output: string): void {
    const graph = this.#graph;
    const { rows, columns } = matrix;
    if (matrix.bits === 32) {
      const values = graph.external(DataType.FLOAT, [rows, columns], matrix.values);
      graph.node("com.microsoft:FusedMatMul", [input, values], [output], { transB: 1n });
      return;
    }
    const { bits, blockSize, zeroPoints } = matrix;
    const blocks = columns / blockSize;
    const weights = [
      graph.external(DataType.UINT8, [rows, blocks, (blockSize * bits) / 8], matrix.codes),
      graph.external(DataType.FLOAT, [rows, blocks], matrix.scales),
    ];
    if (zeroPoints.length > 0)
      weights.push(graph.external(DataType.UINT8, [rows, zeroPoints.length / rows], zeroPoints));
    graph.node("com.microsoft:MatMulNBits", [input, ...weights], [output], {
      N: BigInt(rows),
      K: BigInt(columns),
      bits: BigInt(bits),
      block_size: BigInt(blockSize),
      accuracy_level: INT8_ACCURACY,
    });
  }
}
