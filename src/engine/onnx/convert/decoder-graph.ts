import type { AttentionSpec, TensorSpec } from "../../../model/decoder-spec.js";
import { Port, pastPort, presentPort } from "../graph-ports.js";
import { DecoderLayers } from "./decoder-layers.js";
import { DataType, sequenceType, tensorType } from "./graph-builder.js";
import { rotaryTables } from "./rotary.js";
import { atLeastQ8, type WeightedGraph } from "./weighted-graph.js";

/**
 * A decoder's graph as version 3 of converted models stores it, which the first release runs. Building it decides the
 * layout of the weights file.
 */
export class CpuGraph extends DecoderLayers<WeightedGraph> {
  protected rotary: string[] = [];

  build(): Uint8Array {
    const { graph, spec } = this;
    // An error in the head lands directly on a logit, so the head and the embedding keep at least 8 bits.
    const precision = atLeastQ8(graph.precision);
    this.declarePorts();
    this.addRotaryTables();
    const embedding = graph.matrix([spec.embedding], precision);
    const embedded = graph.apply("ScatterND", [this.lookUp(embedding, Port.tokens), Port.mediaPlaces, Port.mediaRows]);
    const states = this.decode(embedded, Port.wanted);
    const head = spec.architecture.tiedEmbeddings ? embedding : graph.matrix([spec.head], precision);
    graph.multiply(states, head, Port.logits);
    return graph.serialize(spec.architecture.family);
  }

  protected addRotaryTables(): void {
    this.rotary = rotaryTables(this.spec.architecture).map((table) => this.graph.tensor(table));
  }

  /** The earlier keys or values that attention reads. */
  protected pastOf(plane: number): string {
    return pastPort(plane);
  }

  protected attend(input: string, attention: AttentionSpec, index: number): string {
    const { heads, kvHeads } = attention;
    const projected = [...this.project(input, attention), "", ""].slice(0, 3);
    const planes = [2 * index, 2 * index + 1];
    const output = this.graph.uniqueName("attended");
    this.graph.node(
      "com.microsoft:GroupQueryAttention",
      [...projected, ...planes.map((plane) => this.pastOf(plane)), Port.lastPositions, Port.longest, ...this.rotary],
      [output, ...planes.map(presentPort)],
      { num_heads: BigInt(heads), kv_num_heads: BigInt(kvHeads), do_rotary: 1n },
    );
    return output;
  }

  /** Gives queries, keys and values: packed in one value, or apart if they have norms. */
  protected project(input: string, { heads, kvHeads, qkv, qkNorms }: AttentionSpec): string[] {
    if (!qkNorms) return [this.graph.linear(input, qkv)];
    return [
      this.#normalizeHeads(this.graph.linear(input, [qkv[0]]), heads, qkNorms[0]),
      this.#normalizeHeads(this.graph.linear(input, [qkv[1]]), kvHeads, qkNorms[1]),
      this.graph.linear(input, [qkv[2]]),
    ];
  }

  #normalizeHeads(input: string, heads: number, scale: TensorSpec): string {
    const headSize = scale.shape[0]!;
    const normalized = this.normalize(this.graph.reshape(input, [0, 0, heads, headSize]), scale);
    return this.graph.reshape(normalized, [0, 0, heads * headSize]);
  }

  protected declarePorts(): void {
    const { layers, hiddenSize, kvHeads, headSize, vocabSize } = this.spec.architecture;
    const { graph } = this;
    const scalar = tensorType(DataType.INT32, []);
    graph.input(Port.tokens, tensorType(DataType.INT32, ["rows", "new_tokens"]));
    graph.input(Port.lastPositions, tensorType(DataType.INT32, ["rows"]));
    graph.input(Port.longest, scalar);
    graph.input(Port.wanted, tensorType(DataType.INT32, ["wanted"]));
    graph.input(Port.mediaPlaces, tensorType(DataType.INT64, ["media", 2]));
    graph.input(Port.mediaRows, tensorType(DataType.FLOAT, ["media", hiddenSize]));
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
