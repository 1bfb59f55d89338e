import type { AttentionSpec, TensorSpec } from "../../../model/decoder-spec.js";
import { Port } from "../graph-ports.js";
import { DecoderLayers } from "./decoder-layers.js";
import { DataType, tensorType } from "./graph-builder.js";
import { positionTables } from "./rotary.js";
import { atLeastQ8, type WeightedGraph } from "./weighted-graph.js";

/** What the CPU's graphs have in common. Building one decides the layout of the weights file. */
export abstract class CpuLayers extends DecoderLayers<WeightedGraph> {
  protected abstract declarePorts(): void;

  build(): Uint8Array {
    const { graph, spec } = this;
    // An error in the head lands directly on a logit, so the head and the embedding keep at least 8 bits.
    const precision = atLeastQ8(graph.precision);
    this.declarePorts();
    this.addPositionTables();
    const embedding = graph.matrix([spec.embedding], precision);
    const embedded = graph.apply("ScatterND", [this.lookUp(embedding, Port.tokens), Port.mediaPlaces, Port.mediaRows]);
    const states = this.decode(embedded, Port.wanted);
    const head = spec.architecture.tiedEmbeddings ? embedding : graph.matrix([spec.head], precision);
    this.addLogits(Port.logits, (output) => graph.multiply(states, head, output));
    return graph.serialize(spec.architecture.family);
  }

  protected declareCommonPorts(): void {
    const { graph } = this;
    graph.input(Port.wanted, tensorType(DataType.INT32, ["wanted"]));
    graph.input(Port.mediaPlaces, tensorType(DataType.INT64, ["media", 2]));
    graph.input(Port.mediaRows, tensorType(DataType.FLOAT, ["media", this.spec.architecture.hiddenSize]));
  }

  protected addPositionTables(): void {
    for (const table of positionTables(this.spec)) this.table(table);
  }

  /** Gives queries, keys and values: packed in one value, or apart if they have norms. */
  protected project(input: string, attention: AttentionSpec): string[] {
    const { heads, headSize, qkv, qkNorms } = attention;
    if (!qkNorms) return [this.projectPacked(input, attention, Port.positions)];
    const queries = this.normalizeHeads(this.graph.linear(input, [qkv[0]!]), heads, headSize, qkNorms[0]);
    return [queries, ...this.projectKeysAndValues(input, attention)];
  }

  /** For a layer with `qkNorms`. */
  protected projectKeysAndValues(input: string, attention: AttentionSpec): string[] {
    const { kvHeads, headSize, qkv, qkNorms, valuesFromKeys, normalizesValues } = attention;
    const projected = this.graph.linear(input, [qkv[1]!]);
    const keys = this.normalizeHeads(projected, kvHeads, headSize, qkNorms![1]);
    const values = valuesFromKeys ? projected : this.graph.linear(input, [qkv[2]!]);
    return [keys, normalizesValues ? this.normalizeHeads(values, kvHeads, headSize) : values];
  }

  protected normalizeHeads(input: string, heads: number, headSize: number, weight?: TensorSpec): string {
    const { graph } = this;
    const byHead = graph.reshape(input, [0, 0, heads, headSize]);
    const scale = weight ? this.normScale(weight) : graph.floats(new Float32Array(headSize).fill(1));
    return graph.reshape(graph.rmsNorm(byHead, scale, this.spec.architecture.normEpsilon), [0, 0, heads * headSize]);
  }
}
