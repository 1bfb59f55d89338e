import type { DeltaNetSpec } from "../../../model/decoder-spec.js";
import { CONVOLUTION_OP, DELTA_RULE_OP, qualified, SOFTPLUS_OP } from "./packed-ops.js";
import { atLeastQ8, type WeightedGraph } from "./weighted-graph.js";

/** Added to the sum of squares of a query or a key. */
const UNIT_EPSILON = 1e-6;

/** Adds layer `index`'s linear attention to the packed graph, and gives what its output projection reads. */
export function addDeltaNet(
  graph: WeightedGraph,
  input: string,
  spec: DeltaNetSpec,
  index: number,
  epsilon: number,
): string {
  const { keyHeads, keySize, valueHeads, valueSize } = spec;
  const [keyWidth, valueWidth] = [keyHeads * keySize, valueHeads * valueSize];
  const layer = graph.scalar(index);
  const normalized = (heads: string, size: number, scale: string, least: number): string =>
    graph.reshape(graph.rmsNorm(graph.reshape(heads, [0, 0, -1, size]), scale, least), [0, 0, -1]);

  const [channels, gates] = graph.split(graph.linear(input, [spec.qkv, spec.headGate]), [
    2 * keyWidth + valueWidth,
    valueWidth,
  ]);
  const convolved = graph.silu(
    graph.apply(qualified(CONVOLUTION_OP), [channels!, layer, graph.tensor(spec.convolution)]),
  );
  const [queries, keys, values] = graph.split(convolved, [keyWidth, keyWidth, valueWidth]);
  // An RMS norm that is scaled by one over the root of the size gives vectors of length one.
  const toUnit = graph.floats(new Float32Array(keySize).fill(keySize ** -0.5));
  const [unitQueries, unitKeys] = [queries!, keys!].map((heads) =>
    normalized(heads, keySize, toUnit, UNIT_EPSILON / keySize),
  );

  // Errors in these add up over the whole context.
  const controls = graph.linear(input, [spec.updateRate, spec.timeStep], atLeastQ8(graph.precision));
  const [updateRate, timeStep] = graph.split(controls, [valueHeads, valueHeads]);
  const step = graph.apply(qualified(SOFTPLUS_OP), [graph.apply("Add", [timeStep!, graph.tensor(spec.timeStepBias)])]);
  const logDecay = graph.apply("Mul", [
    step,
    graph.apply("Neg", [graph.apply("Exp", [graph.tensor(spec.logDecayRate)])]),
  ]);

  const inputs = [unitQueries!, layer, unitKeys!, values!, logDecay, graph.apply("Sigmoid", [updateRate!])];
  const read = graph.apply(qualified(DELTA_RULE_OP), inputs);
  return graph.apply("Mul", [normalized(read, valueSize, graph.tensor(spec.headNorm), epsilon), graph.silu(gates!)]);
}
