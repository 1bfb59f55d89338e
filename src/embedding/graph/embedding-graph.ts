import { DataType, type GraphBuilder, tensorType } from "../../engine/onnx/convert/graph-builder.js";
import type { WeightedGraph } from "../../engine/onnx/convert/weighted-graph.js";
import type { EmbeddingSpec } from "../embedding-spec.js";
import type { PoolingMode, Step } from "../head-spec.js";
import { DecoderStack } from "./decoder-stack.js";
import { EncoderStack } from "./encoder-stack.js";
import { Port } from "./ports.js";

/** From token ids to vectors or scores. */
export function buildEmbeddingGraph(graph: WeightedGraph, spec: EmbeddingSpec): Uint8Array {
  graph.input(Port.tokens, tensorType(DataType.INT32, ["rows", "length"]));
  graph.input(Port.poolFrom, tensorType(DataType.INT64, [1]));
  graph.output(Port.results, tensorType(DataType.FLOAT, ["rows", spec.dimensions]));
  const results = spec.head.steps.reduce((input, step) => applyStep(graph, input, step), pooledBody(graph, spec));
  graph.node("Identity", [results], [Port.results]);
  return graph.serialize(spec.kind);
}

function pooledBody(graph: WeightedGraph, { body, head }: EmbeddingSpec): string {
  if ("encoder" in body) return pool(graph, new EncoderStack(graph, body.encoder).build(), head.pooling);
  const stack = new DecoderStack(graph, body.decoder);
  const pooled = pool(graph, stack.states(head.pooling.join() === "lasttoken"), head.pooling);
  return head.answer ? stack.score(pooled, head.answer) : pooled;
}

function pool(graph: GraphBuilder, states: string, modes: readonly PoolingMode[]): string {
  const afterPrompt = (input: string, axis: number): string =>
    graph.apply("Slice", [input, Port.poolFrom, graph.sizeOf(input, axis), graph.integers([axis])]);
  const reduce = (operator: string, input: string): string =>
    graph.apply(operator, [input, graph.integers([1])], { keepdims: 0n });
  const poolings: Record<PoolingMode, () => string> = {
    cls: () => graph.apply("Flatten", [graph.apply("Gather", [states, Port.poolFrom], { axis: 1n })]),
    lasttoken: () => graph.apply("Gather", [states, graph.scalar(-1, DataType.INT64)], { axis: 1n }),
    max: () => reduce("ReduceMax", afterPrompt(states, 1)),
    mean: () => reduce("ReduceMean", afterPrompt(states, 1)),
    mean_sqrt_len_tokens() {
      const kept = afterPrompt(states, 1);
      const count = graph.cast(graph.sizeOf(kept, 1), DataType.FLOAT);
      return graph.apply("Div", [reduce("ReduceSum", kept), graph.apply("Sqrt", [count])]);
    },
    weightedmean() {
      const places = graph.cast(afterPrompt(graph.indices(states, 1), 0), DataType.FLOAT);
      const weights = graph.reshape(graph.apply("Add", [places, graph.scalar(1)]), [1, -1, 1]);
      const sum = reduce("ReduceSum", graph.apply("Mul", [afterPrompt(states, 1), weights]));
      return graph.apply("Div", [sum, reduce("ReduceSum", weights)]);
    },
  };
  return graph.apply(
    "Concat",
    modes.map((mode) => poolings[mode]()),
    { axis: 1n },
  );
}

function applyStep(graph: WeightedGraph, input: string, step: Step): string {
  switch (step.type) {
    case "dense":
      // It runs once for each input, and its errors land directly in the result.
      return graph.linear(input, [step.linear], "f32");
    case "activation":
      return graph.apply(step.operator, [input]);
    case "normalize":
      return graph.apply("LpNormalization", [input]);
    case "shorten":
      return graph.slice(input, 0, step.dimensions, 1);
  }
}
