// Products in 8-bit integers, with one scale for each token and one for each row of weights. Unlike `MatMulNBits`,
// whose scales change along a row, this reaches the runtime's VNNI and AMX kernels, and is twice as fast on many tokens.
import { DataType } from "../../engine/onnx/convert/graph-builder.js";
import { hadamard } from "../../engine/onnx/convert/hadamard.js";
import type { WeightedGraph } from "../../engine/onnx/convert/weighted-graph.js";
import type { TensorSpec } from "../../model/decoder-spec.js";

/** Keeps a token of zeros from dividing by zero. */
const LEAST_SCALE = 1e-12;

export class RowProducts {
  readonly #rotations = new Map<number, string>();

  constructor(private readonly graph: WeightedGraph) {}

  /**
   * The input times each weight's transpose. Encoders have a few channels that are up to 100 times the rest, which one
   * scale would round to nothing. So both sides are first rotated alike, in runs of up to `spread` channels: that
   * shares an outlier among its run, and leaves the product as it is.
   */
  multiply(input: string, weights: readonly TensorSpec[], spread: number): string[] {
    const { graph } = this;
    let rotation = spread;
    while (weights[0]!.shape[1]! % rotation !== 0) rotation /= 2;
    const rotated = rotation > 1 ? this.#rotate(input, rotation) : input;
    const peaks = graph.apply("ReduceMax", [graph.apply("Abs", [rotated]), graph.integers([-1])]);
    const scales = graph.apply("Max", [graph.apply("Div", [peaks, graph.scalar(127)]), graph.scalar(LEAST_SCALE)]);
    const levels = graph.apply("Mul", [rotated, graph.apply("Reciprocal", [scales])]);
    const zero = graph.scalar(128, DataType.UINT8);
    const codes = graph.apply("QuantizeLinear", [levels, graph.scalar(1), zero]);
    return weights.map((weight) => {
      const matrix = graph.layout.addByRows(weight, rotation);
      // The runtime transposes once, as it loads the graph.
      const columns = graph.transpose(graph.external(DataType.INT8, weight.shape, matrix.codes), [1, 0]);
      const columnScales = graph.external(DataType.FLOAT, [matrix.rows], matrix.scales);
      return graph.apply("com.microsoft:MatMulIntegerToFloat", [codes, columns, scales, columnScales, zero]);
    });
  }

  #rotate(input: string, size: number): string {
    const { graph } = this;
    if (!this.#rotations.has(size)) {
      const identity = Float32Array.from({ length: size * size }, (_, index) => Number(index % (size + 1) === 0));
      this.#rotations.set(size, graph.floats(hadamard(identity, size), [size, size]));
    }
    const runs = graph.reshape(input, [0, 0, -1, size]);
    return graph.reshape(graph.apply("MatMul", [runs, this.#rotations.get(size)!]), [0, 0, -1]);
  }
}
