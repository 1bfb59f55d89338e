import type { Linear, TensorSpec } from "../../../model/decoder-spec.js";
import { type Attributes, DataType, GraphBuilder } from "./graph-builder.js";
import type { Scheme } from "./quantize.js";
import { type Matrix, WeightLayout } from "./weight-layout.js";

export const PRECISIONS = ["f32", "q8", "q4"] as const;
export type Precision = (typeof PRECISIONS)[number];
/** The values of `--precision`. */
export const WORKER_PRECISIONS = ["f32", "f16", "bf16", "q8", "q4"] as const;
export type WorkerPrecision = (typeof WORKER_PRECISIONS)[number];

export const MATRIX_BITS = { f32: 32, q8: 8, q4: 4 } as const;
/** Has `MatMulNBits` multiply in 8-bit integers. It quantizes each token apart, so rows never affect each other. */
export const INT8_ACCURACY = 4n;

/** Weights that are not quantized are the checkpoint's own, whichever float a device computes with. */
export function storedPrecision(precision: WorkerPrecision = "q8"): Precision {
  return precision === "q8" || precision === "q4" ? precision : "f32";
}

export function atLeastQ8(precision: Precision): Precision {
  return precision === "q4" ? "q8" : precision;
}

/** A graph with layers that hold a checkpoint's weights. Each weight gets its place in `layout` as it is added. */
export class WeightedGraph extends GraphBuilder {
  readonly layout = new WeightLayout();

  constructor(readonly precision: Precision) {
    super();
  }

  /**
   * Several linears become one product, with their outputs side by side, so that threads synchronize less often.
   * Either all of them have a bias or none has.
   */
  linear(input: string, linears: readonly Linear[], precision = this.precision): string {
    const weights = linears.map(({ weight }) => weight);
    const biases = linears.flatMap(({ bias }) => bias ?? []);
    const product = this.uniqueName("product");
    this.multiply(input, this.matrix(weights, precision), product);
    if (biases.length === 0) return product;
    const { rows, values } = this.layout.add(biases, 32);
    return this.apply("Add", [product, this.external(DataType.FLOAT, [rows], values)]);
  }

  layerNorm(input: string, module: string, width: number, epsilon: number): string {
    const affine = ["weight", "bias"].map((part) => this.tensor({ name: `${module}.${part}`, shape: [width] }));
    return this.apply("LayerNormalization", [input, ...affine], { axis: -1n, epsilon });
  }

  /** A tensor in its own shape, unquantized. */
  tensor(tensor: TensorSpec): string {
    return this.external(DataType.FLOAT, tensor.shape, this.layout.add([tensor], 32).values);
  }

  matrix(tensors: readonly TensorSpec[], precision = this.precision): Matrix {
    return this.layout.add(tensors, MATRIX_BITS[precision]);
  }

  /** Names as `output` the input times the matrix's transpose. */
  multiply(input: string, matrix: Matrix, output: string): void {
    const inputs = [input, ...declareMatrix(this, matrix)];
    if (matrix.bits === 32) {
      this.node("com.microsoft:FusedMatMul", inputs, [output], { transB: 1n });
    } else {
      const attributes = { ...productAttributes(matrix), accuracy_level: INT8_ACCURACY };
      this.node("com.microsoft:MatMulNBits", inputs, [output], attributes);
    }
  }
}

/** The constants by which a product takes a matrix: its floats, or else its codes, scales and any zero points. */
export function declareMatrix(graph: GraphBuilder, matrix: Matrix): string[] {
  const { rows, columns } = matrix;
  if (matrix.bits === 32) return [graph.external(DataType.FLOAT, [rows, columns], matrix.values)];
  const { bits, blockSize, zeroPoints } = matrix;
  const blocks = columns / blockSize;
  return [
    graph.external(DataType.UINT8, [rows, blocks, (blockSize * bits) / 8], matrix.codes),
    graph.external(DataType.FLOAT, [rows, blocks], matrix.scales),
    ...(zeroPoints.length > 0 ? [graph.external(DataType.UINT8, [rows, zeroPoints.length / rows], zeroPoints)] : []),
  ];
}

/** Those of `MatMulNBits`. */
export function productAttributes({ rows, columns, bits, blockSize }: Scheme & { rows: number }): Attributes {
  return { N: BigInt(rows), K: BigInt(columns), bits: BigInt(bits), block_size: BigInt(blockSize) };
}
