// Products in 8-bit integers, with one scale for each token and one for each row of weights. Unlike `MatMulNBits`,
// whose scales change along a row, this reaches the runtime's VNNI and AMX kernels, and is twice as fast on many tokens.
import { DataType } from "../../engine/onnx/convert/graph-builder.js";
import type { WeightedGraph } from "../../engine/onnx/convert/weighted-graph.js";
import type { TensorSpec } from "../../model/decoder-spec.js";

/** Activations as bytes. A value is `(code - zero) * scale`. */
export interface QuantizedTokens {
  codes: string;
  scales: string;
  zero: string;
}

/** Keeps a token of zeros from dividing by zero. */
const LEAST_SCALE = 1e-12;
/** GELU and ReLU never go below this. */
const ACTIVATION_FLOOR = -0.171;
/** The codes that an activation's negative values get. */
const ACTIVATION_ZERO = 15;

export function quantizeTokens(graph: WeightedGraph, input: string): QuantizedTokens {
  return quantize(graph, input, graph.apply("Abs", [input]), 128, LEAST_SCALE);
}

/** For the result of an activation, which would leave nearly half of a symmetric range unused. */
export function quantizeActivated(graph: WeightedGraph, input: string): QuantizedTokens {
  return quantize(graph, input, input, ACTIVATION_ZERO, -ACTIVATION_FLOOR / ACTIVATION_ZERO);
}

function quantize(
  graph: WeightedGraph,
  input: string,
  sizes: string,
  zeroCode: number,
  least: number,
): QuantizedTokens {
  const peaks = graph.apply("ReduceMax", [sizes, graph.integers([-1])]);
  const scales = graph.apply("Max", [graph.apply("Div", [peaks, graph.scalar(255 - zeroCode)]), graph.scalar(least)]);
  const levels = graph.apply("Mul", [input, graph.apply("Reciprocal", [scales])]);
  const zero = graph.scalar(zeroCode, DataType.UINT8);
  return { codes: graph.apply("QuantizeLinear", [levels, graph.scalar(1), zero]), scales, zero };
}

/** The tokens times the weight's transpose. */
export function multiplyRows(
  graph: WeightedGraph,
  { codes, scales, zero }: QuantizedTokens,
  weight: TensorSpec,
): string {
  const matrix = graph.layout.addByRows(weight);
  // The runtime transposes once, as it loads the graph.
  const columns = graph.transpose(graph.external(DataType.INT8, weight.shape, matrix.codes), [1, 0]);
  const columnScales = graph.external(DataType.FLOAT, [matrix.rows], matrix.scales);
  return graph.apply("com.microsoft:MatMulIntegerToFloat", [codes, columns, scales, columnScales, zero]);
}
