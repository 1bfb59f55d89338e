import type { ExpertsSpec, Linear } from "../../../model/decoder-spec.js";
import type { DeviceGraph } from "./decoder-layers.js";
import { type Attributes, DataType } from "./graph-builder.js";
import type { Matrix } from "./weight-layout.js";
import { INT8_ACCURACY } from "./weighted-graph.js";

/** Those that `MoE` and `QMoE` have in common. They take gate and up rows in turn, and always renormalize. */
export function expertAttributes({ chosen, clampedSwiglu }: ExpertsSpec): Attributes {
  return {
    k: BigInt(chosen),
    normalize_routing_weights: 1n,
    activation_type: "swiglu",
    swiglu_fusion: 1n,
    activation_alpha: clampedSwiglu?.alpha ?? 1,
    activation_beta: clampedSwiglu ? 1 : 0,
    ...(clampedSwiglu && { swiglu_limit: clampedSwiglu.limit }),
  };
}

/** Adds a layer's experts to a graph that reads the converted weights file. `inputs` are the tokens and their scores. */
export function addExperts(
  graph: DeviceGraph,
  inputs: string[],
  experts: ExpertsSpec,
  gateUp: Matrix,
  down: Matrix,
): string {
  const count = experts.down.weight.shape[0]!;
  const [first, second] = [declareStack(graph, gateUp, count), declareStack(graph, down, count)];
  const biasOf = ({ bias }: Linear): string => (bias ? graph.tensor(bias) : "");
  const weights = [...first.slice(0, 2), biasOf(experts.gateUp), ...second.slice(0, 2), biasOf(experts.down)];
  if (down.bits === 32) return graph.apply("com.microsoft:MoE", [...inputs, ...weights], expertAttributes(experts));
  return graph.apply("com.microsoft:QMoE", [...inputs, ...weights, "", "", "", first[2]!, second[2]!], {
    ...expertAttributes(experts),
    expert_weight_bits: BigInt(down.bits),
    block_size: BigInt(down.blockSize),
    accuracy_level: INT8_ACCURACY,
  });
}

/** With a first axis of experts: its floats, or else its codes, scales and zero points. */
function declareStack(graph: DeviceGraph, matrix: Matrix, count: number): string[] {
  const parts = matrix.bits === 32 ? [matrix.values] : [matrix.codes, matrix.scales, matrix.zeroPoints];
  return parts.map((part, index) => {
    if (part.length === 0) return "";
    const [type, bytesEach] = matrix.bits === 32 || index === 1 ? [DataType.FLOAT, 4] : [DataType.UINT8, 1];
    return graph.external(type, [count, matrix.rows / count, part.length / bytesEach / matrix.rows], part);
  });
}
