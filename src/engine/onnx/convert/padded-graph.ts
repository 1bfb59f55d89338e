import type { AttentionSpec } from "../../../model/decoder-spec.js";
import { Port, pastPort, presentPort } from "../graph-ports.js";
import { CpuLayers } from "./cpu-layers.js";
import { attentionAttributes } from "./decoder-layers.js";
import { DataType, sequenceType, tensorType } from "./graph-builder.js";

/** A stack of dense layers over rows of one length, as version 3 of converted models stores it for the first release. */
export class PaddedGraph extends CpuLayers {
  /** The earlier keys or values that attention reads. */
  protected pastOf(plane: number): string {
    return pastPort(plane);
  }

  protected attend(input: string, attention: AttentionSpec, index: number): string {
    const projected = [...this.project(input, attention), "", ""].slice(0, 3);
    const planes = [2 * index, 2 * index + 1];
    const past = planes.map((plane) => this.pastOf(plane));
    const output = this.graph.uniqueName("attended");
    this.graph.node(
      "com.microsoft:GroupQueryAttention",
      [...projected, ...past, Port.lastPositions, Port.longest, ...this.rotaryOf(attention)],
      [output, ...planes.map(presentPort)],
      attentionAttributes(attention, true),
    );
    return output;
  }

  protected declarePorts(): void {
    const { layers, kvHeads, headSize, vocabSize } = this.spec.architecture;
    const { graph } = this;
    const scalar = tensorType(DataType.INT32, []);
    graph.input(Port.tokens, tensorType(DataType.INT32, ["rows", "new_tokens"]));
    graph.input(Port.lastPositions, tensorType(DataType.INT32, ["rows"]));
    graph.input(Port.longest, scalar);
    this.declareCommonPorts();
    graph.node("SequenceConstruct", [Port.longest], [Port.tripwire]);
    graph.output(Port.tripwire, sequenceType(scalar));
    graph.output(Port.logits, tensorType(DataType.FLOAT, ["wanted", vocabSize]));
    const planeType = tensorType(DataType.FLOAT, ["rows", kvHeads, "capacity", headSize]);
    for (let plane = 0; plane < 2 * layers; plane++) {
      graph.input(pastPort(plane), planeType);
      graph.output(presentPort(plane), planeType);
    }
  }
}
