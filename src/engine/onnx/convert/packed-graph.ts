import type { AttentionSpec, DeltaNetSpec, ExpertsSpec } from "../../../model/decoder-spec.js";
import { Port } from "../graph-ports.js";
import { CpuLayers } from "./cpu-layers.js";
import { addDeltaNet } from "./delta-net.js";
import { addExperts } from "./expert-nodes.js";
import { expertMatrices } from "./expert-tensors.js";
import { DataType, tensorType } from "./graph-builder.js";
import { attentionOpName, qualified } from "./packed-ops.js";
import { atLeastQ8, MATRIX_BITS } from "./weighted-graph.js";

/** The graph that a CPU runs. It takes all of a pass's tokens as one row, and its own operators part the sequences. */
export class PackedGraph extends CpuLayers {
  /** By layer, for those that share them. */
  readonly #keysAndValues: string[][] = [];

  protected declarePorts(): void {
    const { graph } = this;
    graph.input(Port.tokens, tensorType(DataType.INT32, [1, "tokens"]));
    graph.input(Port.positions, tensorType(DataType.INT32, [1, "tokens"]));
    this.declareCommonPorts();
    graph.output(Port.logits, tensorType(DataType.FLOAT, ["wanted", this.spec.architecture.vocabSize]));
  }

  protected attend(input: string, attention: AttentionSpec, index: number): string {
    const { graph } = this;
    const { sharedKv, sinks } = attention;
    const [projected, gates] = this.#project(input, attention);
    this.#keysAndValues[index] = projected.slice(1);
    const packed = projected.length === 1 ? projected[0]! : graph.apply("Concat", projected, { axis: -1n });
    const weights = [...this.rotaryOf(attention), ...(sinks ? [graph.tensor(sinks)] : [])];
    const operator = qualified(attentionOpName(this.spec, attention));
    const attended = graph.apply(operator, [packed, graph.scalar(sharedKv ?? index), ...weights]);
    return gates
      ? graph.apply("Mul", [attended, graph.apply("Sigmoid", [graph.reshape(gates, [0, 0, -1])])])
      : attended;
  }

  /** Gives what `project` does, and any gates of the heads. */
  #project(input: string, attention: AttentionSpec): [string[], string?] {
    const { graph } = this;
    const { heads, headSize, qkv, qkNorms, gatesHeads, sharedKv } = attention;
    if (!gatesHeads && sharedKv === undefined) return [this.project(input, attention)];
    const own = graph.reshape(graph.linear(input, [qkv[0]!]), [0, 0, heads, -1]);
    const [queries, ...gates] = gatesHeads ? graph.split(own, [headSize, headSize]) : [own];
    // A layer that shares a cache writes the same keys and values to it again, which changes nothing.
    const others =
      sharedKv === undefined ? this.projectKeysAndValues(input, attention) : this.#keysAndValues[sharedKv]!;
    return [[this.normalizeHeads(queries!, heads, headSize, qkNorms![0]), ...others], ...(gates as [string?])];
  }

  protected override attendLinearly(input: string, attention: DeltaNetSpec, index: number): string {
    return addDeltaNet(this.graph, input, attention, index, this.spec.architecture.normEpsilon);
  }

  protected override mixExperts(input: string, scores: string, experts: ExpertsSpec): string {
    const { layout, precision } = this.graph;
    const [, hiddenSize, width] = experts.down.weight.shape as [number, number, number];
    const matrices = expertMatrices(experts);
    const gateUp = layout.addExperts(matrices.gateUp, MATRIX_BITS[precision], {
      otherColumns: width,
      alternates: !experts.interleaved,
    });
    const down = layout.addExperts(matrices.down, MATRIX_BITS[precision], {
      otherColumns: hiddenSize,
      alternates: false,
    });
    return addExperts(this.graph, [input, scores], experts, gateUp, down);
  }

  protected override perLayerInputs(embedded: string): string[] {
    const { graph, spec } = this;
    const { table, projection, norm } = spec.perLayerEmbedding!;
    const width = norm.shape[0]!;
    const byLayer = (input: string): string => graph.reshape(input, [0, 0, -1, width]);
    const looked = graph.scaled(
      this.lookUp(graph.matrix([table], atLeastQ8(graph.precision)), Port.tokens),
      Math.sqrt(width),
    );
    const projected = graph.scaled(graph.linear(embedded, [projection]), spec.architecture.hiddenSize ** -0.5);
    const sum = graph.apply("Add", [byLayer(looked), this.normalize(byLayer(projected), norm)]);
    return graph.split(
      graph.reshape(graph.scaled(sum, Math.SQRT1_2), [0, 0, -1]),
      spec.layers.map(() => width),
    );
  }
}
