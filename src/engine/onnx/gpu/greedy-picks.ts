import { BrokenLogits } from "../../sampling/sampler.js";
import type { GraphBuilder } from "../convert/graph-builder.js";

/**
 * Names as `output` two floats for each row of `logits`: its peak, and how far from the row's end the first peak lies.
 * WebGPU's `ArgMax` walks a row on one thread, where `ReduceMax` shares it out.
 */
export function addPeaks(graph: GraphBuilder, logits: string, vocabSize: number, output: string): void {
  const largest = (values: string): string => graph.apply("ReduceMax", [values, graph.integers([1])]);
  const peak = largest(logits);
  const countdown = graph.floats(Float32Array.from({ length: vocabSize }, (_, id) => vocabSize - id));
  const marked = graph.apply("Where", [
    graph.apply("Equal", [logits, peak]),
    countdown,
    graph.floats(Float32Array.of(0)),
  ]);
  graph.node("Concat", [peak, largest(marked)], [output], { axis: 1n });
}

/** The token that greedy sampling picks from a row's logits. */
export function greedyPick(peaks: Float32Array, row: number, vocabSize: number): number {
  const [peak, fromEnd] = [peaks[2 * row]!, peaks[2 * row + 1]!];
  if (!(fromEnd >= 1 && fromEnd <= vocabSize && Number.isFinite(peak))) {
    throw new BrokenLogits(fromEnd >= 1 ? peak : Number.NaN);
  }
  return vocabSize - fromEnd;
}
