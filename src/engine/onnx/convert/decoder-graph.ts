import type { Architecture } from "../../../model/architecture.js";
import { Port, pastPort, presentPort } from "../graph-ports.js";
import { EMBEDDING, HEAD } from "./checkpoint-tensors.js";
import { DataType, GraphBuilder, sequenceType, tensorType } from "./graph-builder.js";
import { rotaryFrequencies, rotaryRows } from "./rotary.js";
import type { Matrix, WeightWriter } from "./weight-writer.js";
import { WeightedLayers } from "./weighted-layers.js";

export interface WeightBits {
  layers: Matrix["bits"];
  /** The embedding and the output head. */
  vocabulary: 8 | 32;
}

/** Builds a decoder's ONNX graph, sending each weight through `weights` as the graph comes to need it. */
export function buildDecoderGraph(
  architecture: Architecture,
  weights: WeightWriter,
  bits: WeightBits,
): Promise<Uint8Array> {
  return new DecoderGraph(architecture, weights, bits).build();
}

/** The residual stream, and its normalized form that the next block reads. */
interface Stream {
  residual: string;
  normalized: string;
}

class DecoderGraph {
  readonly #graph = new GraphBuilder();
  readonly #architecture: Architecture;
  readonly #weights: WeightWriter;
  readonly #bits: WeightBits;
  readonly #layers: WeightedLayers;

  constructor(architecture: Architecture, weights: WeightWriter, bits: WeightBits) {
    this.#architecture = architecture;
    this.#weights = weights;
    this.#bits = bits;
    this.#layers = new WeightedLayers(this.#graph, weights, bits.layers);
  }

  async build(): Promise<Uint8Array> {
    const { family, layers, hiddenSize, heads, headSize, tiedEmbeddings } = this.#architecture;
    this.#declarePorts();
    const rotary = [await this.#rotaryTable(Math.cos), await this.#rotaryTable(Math.sin)];
    const embedding = await this.#weights.matrix([EMBEDDING], this.#bits.vocabulary);
    const embedded = this.#graph.apply("ScatterND", [this.#lookUp(embedding), Port.mediaPlaces, Port.mediaRows]);
    let stream: Stream = {
      residual: embedded,
      normalized: await this.#normalize(embedded, "model.layers.0.input_layernorm"),
    };

    for (let index = 0; index < layers; index++) {
      const layer = `model.layers.${index}`;
      const isLast = index === layers - 1;
      let attended = await this.#attend(stream.normalized, index, rotary);
      let { residual } = stream;
      // With the last keys and values stored, tokens that get no logits have nothing more to contribute.
      if (isLast) {
        attended = this.#keepWanted(attended, heads * headSize);
        residual = this.#keepWanted(residual, hiddenSize);
      }
      const attention = await this.#layers.linear(attended, `${layer}.self_attn.o_proj`);
      stream = await this.#addAndNormalize(attention, residual, `${layer}.post_attention_layernorm`);
      const mlp = await this.#mlp(stream.normalized, `${layer}.mlp`);
      const nextNorm = isLast ? "model.norm" : `model.layers.${index + 1}.input_layernorm`;
      stream = await this.#addAndNormalize(mlp, stream.residual, nextNorm);
    }

    const head = tiedEmbeddings ? embedding : await this.#weights.matrix([HEAD], this.#bits.vocabulary);
    this.#layers.multiply(stream.normalized, head, Port.logits);
    return this.#graph.serialize(family);
  }

  #declarePorts(): void {
    const { layers, hiddenSize, kvHeads, headSize, vocabSize } = this.#architecture;
    const graph = this.#graph;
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

  async #rotaryTable(wave: (angle: number) => number): Promise<string> {
    const { rope, headSize, contextLength } = this.#architecture;
    const frequencies = rotaryFrequencies(rope, headSize);
    const data = await this.#weights.table(contextLength, frequencies.length, (start, end) =>
      rotaryRows(wave, frequencies, start, end),
    );
    return this.#graph.external(DataType.FLOAT, [contextLength, frequencies.length], data);
  }

  async #attend(input: string, index: number, rotary: string[]): Promise<string> {
    const { heads, kvHeads, qkNorm } = this.#architecture;
    const module = `model.layers.${index}.self_attn`;
    const [query, key, value] = [`${module}.q_proj`, `${module}.k_proj`, `${module}.v_proj`];
    const projected = qkNorm
      ? [
          await this.#normalizeHeads(await this.#layers.linear(input, query), heads, `${module}.q_norm`),
          await this.#normalizeHeads(await this.#layers.linear(input, key), kvHeads, `${module}.k_norm`),
          await this.#layers.linear(input, value),
        ]
      : [await this.#layers.linear(input, query, key, value), "", ""];
    const planes = [2 * index, 2 * index + 1];
    const output = this.#graph.uniqueName("attended");
    this.#graph.node(
      "com.microsoft:GroupQueryAttention",
      [...projected, ...planes.map(pastPort), Port.lastPositions, Port.longest, ...rotary],
      [output, ...planes.map(presentPort)],
      { num_heads: BigInt(heads), kv_num_heads: BigInt(kvHeads), do_rotary: 1n },
    );
    return output;
  }

  async #mlp(input: string, module: string): Promise<string> {
    const both = await this.#layers.linear(input, `${module}.gate_proj`, `${module}.up_proj`);
    const [gate, up] = [this.#graph.uniqueName("gate"), this.#graph.uniqueName("up")];
    this.#graph.node("Split", [both], [gate, up], { axis: -1n, num_outputs: 2n });
    // QuickGelu is x * sigmoid(alpha * x), so this is SiLU.
    const activated = this.#graph.apply("com.microsoft:QuickGelu", [gate], { alpha: 1 });
    return this.#layers.linear(this.#graph.apply("Mul", [activated, up]), `${module}.down_proj`);
  }

  #keepWanted(input: string, width: number): string {
    return this.#graph.apply("Gather", [this.#graph.reshape(input, [-1, width]), Port.wanted]);
  }

  async #normalize(input: string, module: string): Promise<string> {
    const scale = await this.#layers.tensor(`${module}.weight`);
    const epsilon = this.#architecture.normEpsilon;
    return this.#graph.apply("SimplifiedLayerNormalization", [input, scale], { axis: -1n, epsilon });
  }

  async #normalizeHeads(input: string, heads: number, module: string): Promise<string> {
    const { headSize } = this.#architecture;
    const normalized = await this.#normalize(this.#graph.reshape(input, [0, 0, heads, headSize]), module);
    return this.#graph.reshape(normalized, [0, 0, heads * headSize]);
  }

  async #addAndNormalize(update: string, residual: string, module: string): Promise<Stream> {
    const stream = { residual: this.#graph.uniqueName("residual"), normalized: this.#graph.uniqueName("normalized") };
    this.#graph.node(
      "com.microsoft:SkipSimplifiedLayerNormalization",
      [update, residual, await this.#layers.tensor(`${module}.weight`)],
      [stream.normalized, "", "", stream.residual],
      { epsilon: this.#architecture.normEpsilon },
    );
    return stream;
  }

  /** Reads rows straight from the mapped file, so a table that is tied to the head is stored once. */
  #lookUp(table: Matrix): string {
    const graph = this.#graph;
    const { rows, columns } = table;
    if (table.bits === 32) {
      return graph.apply("Gather", [graph.external(DataType.FLOAT, [rows, columns], table.values), Port.tokens]);
    }
    const codes = graph.external(DataType.UINT8, [rows, (columns * table.bits) / 8], table.codes);
    const scales = graph.external(DataType.FLOAT, [rows, columns / table.blockSize], table.scales);
    return graph.apply("com.microsoft:GatherBlockQuantized", [codes, Port.tokens, scales], {
      bits: BigInt(table.bits),
      block_size: BigInt(table.blockSize),
      gather_axis: 0n,
      quantize_axis: 1n,
    });
  }
}
