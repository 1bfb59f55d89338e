import type { AttentionSpec, DecoderSpec, Linear, MlpSpec, TensorSpec } from "../../../model/decoder-spec.js";
import { DataType, type GraphBuilder } from "./graph-builder.js";
import type { Matrix } from "./weight-layout.js";

/** A graph whose weights are in the form that its device computes with. */
export interface DeviceGraph extends GraphBuilder {
  tensor(tensor: TensorSpec): string;
  linear(input: string, linears: readonly Linear[]): string;
}

/** The residual stream, and its normalized form that the next block reads. */
interface Stream {
  residual: string;
  normalized: string;
}

/** Turns a spec's layers into nodes. A subclass for each kind of device supplies the ports and attention. */
export abstract class DecoderLayers<Graph extends DeviceGraph> {
  constructor(
    protected readonly graph: Graph,
    protected readonly spec: DecoderSpec,
  ) {}

  /** Extends layer `index`'s cache, and gives what the output projection reads. */
  protected abstract attend(input: string, attention: AttentionSpec, index: number): string;

  /** From every token's embedding, gives what the output head reads for the tokens at the indices in `wanted`. */
  protected decode(embedded: string, wanted: string): string {
    const { architecture, layers, finalNorm } = this.spec;
    const keepWanted = (input: string, width: number): string =>
      this.graph.apply("Gather", [this.graph.reshape(input, [-1, width]), wanted]);
    let stream: Stream = { residual: embedded, normalized: this.normalize(embedded, layers[0]!.attention.norm) };
    for (const [index, { attention, mlp }] of layers.entries()) {
      const next = layers[index + 1];
      let attended = this.attend(stream.normalized, attention, index);
      let { residual } = stream;
      // With the last keys and values stored, tokens that get no logits have nothing more to contribute.
      if (!next) {
        attended = keepWanted(attended, attention.heads * attention.headSize);
        residual = keepWanted(residual, architecture.hiddenSize);
      }
      stream = this.#addAndNormalize(this.graph.linear(attended, [attention.output]), residual, mlp.norm);
      const update = this.#mlp(stream.normalized, mlp);
      stream = this.#addAndNormalize(update, stream.residual, next?.attention.norm ?? finalNorm);
    }
    return stream.normalized;
  }

  /** Reads rows straight from the mapped file, so a table that is tied to the head is stored once. */
  protected lookUp(table: Matrix, tokens: string): string {
    const { graph } = this;
    const { rows, columns } = table;
    if (table.bits === 32) {
      return graph.apply("Gather", [graph.external(DataType.FLOAT, [rows, columns], table.values), tokens]);
    }
    const codes = graph.external(DataType.UINT8, [rows, (columns * table.bits) / 8], table.codes);
    const scales = graph.external(DataType.FLOAT, [rows, columns / table.blockSize], table.scales);
    return graph.gatherQuantized(codes, tokens, scales, table);
  }

  /** From rows that hold the gate's projection and then the up projection, gives SiLU(gate) * up. */
  protected swiglu(both: string): string {
    const { graph } = this;
    const [gate, up] = [graph.uniqueName("gate"), graph.uniqueName("up")];
    graph.node("Split", [both], [gate, up], { axis: -1n, num_outputs: 2n });
    // QuickGelu is x * sigmoid(alpha * x), so this is SiLU.
    return graph.apply("Mul", [graph.apply("com.microsoft:QuickGelu", [gate], { alpha: 1 }), up]);
  }

  protected normalize(input: string, scale: TensorSpec): string {
    const epsilon = this.spec.architecture.normEpsilon;
    return this.graph.apply("SimplifiedLayerNormalization", [input, this.graph.tensor(scale)], { axis: -1n, epsilon });
  }

  #addAndNormalize(update: string, residual: string, scale: TensorSpec): Stream {
    const stream = { residual: this.graph.uniqueName("residual"), normalized: this.graph.uniqueName("normalized") };
    this.graph.node(
      "com.microsoft:SkipSimplifiedLayerNormalization",
      [update, residual, this.graph.tensor(scale)],
      [stream.normalized, "", "", stream.residual],
      { epsilon: this.spec.architecture.normEpsilon },
    );
    return stream;
  }

  #mlp(input: string, { gate, up, down }: MlpSpec): string {
    return this.graph.linear(this.swiglu(this.graph.linear(input, [gate, up])), [down]);
  }
}
