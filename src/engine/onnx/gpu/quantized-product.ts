import { DataType, type GraphBuilder } from "../convert/graph-builder.js";
import type { Scheme } from "../convert/quantize.js";
import { productAttributes } from "../convert/weighted-graph.js";

/**
 * WebGPU multiplies in tiles, on matrix units where there are any, only if blocks hold 32 weights. Otherwise it takes
 * the tokens one by one, which is faster for a few of them, since a few tiles leave most of a GPU idle.
 */
export type ProductKernel = "tiles" | "rows";
const TILED_BLOCK = 32;

export interface QuantizedMatrix extends Scheme {
  /** Codes, scales and any zero points, as `MatMulNBits` takes them. */
  weights: string[];
  rows: number;
}

/** Multiplies by the matrix's transpose, with its blocks cut to the size that chooses `kernel`. */
export function addQuantizedProduct(
  graph: GraphBuilder,
  input: string,
  matrix: QuantizedMatrix,
  kernel: ProductKernel,
): string {
  const suits = (matrix.blockSize === TILED_BLOCK) === (kernel === "tiles");
  const suited = suits ? matrix : halveBlocks(graph, matrix);
  return graph.apply("com.microsoft:MatMulNBits", [input, ...suited.weights], productAttributes(suited));
}

/** Both halves of a block keep its scale and zero point, so every weight is unchanged. */
function halveBlocks(graph: GraphBuilder, matrix: QuantizedMatrix): QuantizedMatrix {
  const { rows, columns, blockSize } = matrix;
  const [codes, scales, zeroPoints] = matrix.weights;
  const blocks = columns / blockSize;
  const column = graph.reshape(scales!, [-1, 1]);
  const weights = [
    graph.reshape(codes!, [rows, 2 * blocks, -1]),
    graph.reshape(graph.apply("Concat", [column, column], { axis: 1n }), [rows, 2 * blocks]),
  ];
  if (zeroPoints) {
    // A byte holds two zero points, and becomes two bytes that each hold one of them twice.
    const table = Float32Array.from({ length: 512 }, (_, index) => 0x11 * ((index >> (index % 2 ? 5 : 1)) & 0xf));
    const doubled = graph.cast(graph.floats(table, [256, 2]), DataType.UINT8);
    const padded = graph.reshape(graph.apply("Gather", [doubled, graph.cast(zeroPoints, DataType.INT32)]), [rows, -1]);
    weights.push(graph.slice(padded, 0, blocks, 1));
  }
  return { ...matrix, weights, blockSize: blockSize / 2 };
}
