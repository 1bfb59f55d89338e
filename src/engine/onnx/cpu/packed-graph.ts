import type { AttentionSpec } from "../../../model/decoder-spec.js";
import type { ConvertedModel } from "../convert/convert.js";
import { CpuGraph } from "../convert/decoder-graph.js";
import { DataType, tensorType } from "../convert/graph-builder.js";
import { WeightedGraph } from "../convert/weighted-graph.js";
import { Port } from "../graph-ports.js";
import { PACKED_ATTENTION } from "./packed-attention.js";

/** The graph that a CPU runs. It reads the converted weights file, and takes all of a pass's tokens as one row. */
export function buildPackedGraph({ spec, precision }: ConvertedModel): Uint8Array {
  return new PackedGraph(new WeightedGraph(precision), spec).build();
}

class PackedGraph extends CpuGraph {
  protected override declarePorts(): void {
    const { graph } = this;
    const { hiddenSize, vocabSize } = this.spec.architecture;
    graph.input(Port.tokens, tensorType(DataType.INT32, [1, "tokens"]));
    graph.input(Port.wanted, tensorType(DataType.INT32, ["wanted"]));
    graph.input(Port.mediaPlaces, tensorType(DataType.INT64, ["media", 2]));
    graph.input(Port.mediaRows, tensorType(DataType.FLOAT, ["media", hiddenSize]));
    graph.output(Port.logits, tensorType(DataType.FLOAT, ["wanted", vocabSize]));
  }

  protected override attend(input: string, attention: AttentionSpec, index: number): string {
    const { graph } = this;
    const projected = this.project(input, attention);
    const packed = projected.length === 1 ? projected[0]! : graph.apply("Concat", projected, { axis: -1n });
    return graph.apply(PACKED_ATTENTION, [packed, ...this.rotary, graph.scalar(index)]);
  }
}
