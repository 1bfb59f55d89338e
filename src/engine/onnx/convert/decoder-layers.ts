import type {
  AttentionSpec,
  DecoderSpec,
  DeltaNetSpec,
  ExpertsSpec,
  LayerSpec,
  Linear,
  MlpSpec,
  TensorSpec,
} from "../../../model/decoder-spec.js";
import { type Attributes, DataType, type GraphBuilder } from "./graph-builder.js";
import { queryScales, rotaryTables } from "./rotary.js";
import type { Matrix } from "./weight-layout.js";

/** A graph whose weights are in the form that its device computes with. */
export interface DeviceGraph extends GraphBuilder {
  tensor(tensor: TensorSpec): string;
  /** `precision` is for a graph that decides how weights are stored. */
  linear(input: string, linears: readonly Linear[], precision?: "f32"): string;
}

/** The residual stream, and its normalized form that the next block reads. */
interface Stream {
  residual: string;
  normalized: string;
}

/** Those that `GroupQueryAttention` and `PagedAttention` have in common. */
export function attentionAttributes(attention: AttentionSpec, rotates: boolean): Record<string, bigint | number> {
  const { heads, kvHeads, rope, window, scale, scoreCap } = attention;
  return {
    num_heads: BigInt(heads),
    kv_num_heads: BigInt(kvHeads),
    ...(rotates && rope && { do_rotary: 1n }),
    ...(window && { local_window_size: BigInt(window) }),
    ...(scale && { scale }),
    ...(scoreCap && { softcap: scoreCap }),
  } satisfies Attributes;
}

/**
 * Turns a spec's layers into nodes. A subclass for each kind of device supplies the ports and attention, and any other
 * part that its device has.
 */
export abstract class DecoderLayers<Graph extends DeviceGraph> {
  readonly #tables = new Map<string, string>();

  constructor(
    protected readonly graph: Graph,
    protected readonly spec: DecoderSpec,
  ) {}

  /** Each extends layer `index`'s cache, and gives what the output projection reads. */
  protected abstract attend(input: string, attention: AttentionSpec, index: number): string;
  protected attendLinearly?(input: string, attention: DeltaNetSpec, index: number): string;
  /** `scores` are the router's, as [tokens, experts]. The chosen experts' weights add up to one. */
  protected mixExperts?(input: string, scores: string, experts: ExpertsSpec): string;
  /** Gives each layer's. */
  protected perLayerInputs?(embedded: string): string[];

  /** From every token's embedding, gives what the output head reads for the tokens at the indices in `wanted`. */
  protected decode(lookedUp: string, wanted: string): string {
    const { graph } = this;
    const { architecture, layers, finalNorm, embeddingScale, logitScale = 1, logitCap = 1 } = this.spec;
    const keepWanted = (input: string, width: number): string =>
      graph.apply("Gather", [graph.reshape(input, [-1, width]), wanted]);
    const embedded = graph.scaled(lookedUp, embeddingScale);
    const ownInputs = this.spec.perLayerEmbedding ? this.perLayerInputs!(embedded) : [];
    let stream: Stream = { residual: embedded, normalized: this.normalize(embedded, layers[0]!.attentionNorm) };
    for (const [index, layer] of layers.entries()) {
      const { attention, linearAttention, postNorms, perLayerInput } = layer;
      const { output } = attention ?? linearAttention!;
      const next = layers[index + 1];
      let attended = attention
        ? this.attend(stream.normalized, attention, index)
        : this.attendLinearly!(stream.normalized, linearAttention!, index);
      let [residual, ownInput] = [stream.residual, ownInputs[index]];
      // With the last keys and values stored, tokens that get no logits have nothing more to contribute.
      if (!next) {
        attended = keepWanted(attended, output.weight.shape[1]!);
        residual = keepWanted(residual, architecture.hiddenSize);
        ownInput &&= keepWanted(ownInput, perLayerInput!.gate.weight.shape[0]!);
      }
      stream = this.#addAndNormalize(
        this.#update(graph.linear(attended, [output]), postNorms?.[0]),
        residual,
        layer.mlpNorm,
      );
      const update = this.#update(this.#feedForward(stream.normalized, layer), postNorms?.[1]);
      stream = this.#endLayer(update, stream.residual, ownInput, layer, next?.attentionNorm ?? finalNorm);
    }
    // The head is linear, and its input is much smaller than its output.
    return graph.scaled(stream.normalized, logitScale / logitCap);
  }

  /** `multiply` names the head's product with the result of `decode`. */
  protected addLogits(output: string, multiply: (output: string) => void): void {
    const { graph } = this;
    const { logitCap } = this.spec;
    const product = logitCap ? graph.uniqueName("product") : output;
    multiply(product);
    if (logitCap)
      graph.node("Mul", [graph.apply("Tanh", [product]), graph.scalar(logitCap, graph.floatType)], [output]);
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

  /** A tensor that several layers read. */
  protected table(table: TensorSpec): string {
    if (!this.#tables.has(table.name)) this.#tables.set(table.name, this.graph.tensor(table));
    return this.#tables.get(table.name)!;
  }

  /** The cosines and the sines, or nothing for a layer that sees no positions. */
  protected rotaryOf(attention: AttentionSpec): string[] {
    return rotaryTables(this.spec, attention).map((table) => this.table(table));
  }

  /** Gives queries, keys and values side by side, with no norms. `positions` has each token's. */
  protected projectPacked(input: string, attention: AttentionSpec, positions: string): string {
    const { graph } = this;
    const [scales] = queryScales(this.spec, attention);
    if (!scales) return graph.linear(input, attention.qkv);
    const factors = graph.apply("Gather", [this.table(scales), positions]);
    const queries = graph.apply("Mul", [graph.linear(input, attention.qkv.slice(0, 1)), factors]);
    return graph.apply("Concat", [queries, graph.linear(input, attention.qkv.slice(1))], { axis: -1n });
  }

  /** From rows that hold the gate's projection and then the up projection, gives activation(gate) * up. */
  protected gatedUnit(both: string, activation: MlpSpec["activation"]): string {
    const { graph } = this;
    const [gate, up] = [graph.uniqueName("gate"), graph.uniqueName("up")];
    graph.node("Split", [both], [gate, up], { axis: -1n, num_outputs: 2n });
    return graph.apply("Mul", [activation === "gelu" ? graph.gelu(gate) : graph.silu(gate), up]);
  }

  protected normalize(input: string, weight: TensorSpec): string {
    return this.graph.rmsNorm(input, this.normScale(weight), this.spec.architecture.normEpsilon);
  }

  protected normScale(weight: TensorSpec): string {
    const { graph } = this;
    const stored = graph.tensor(weight);
    return this.spec.zeroCenteredNorms ? graph.apply("Add", [stored, graph.scalar(1, graph.floatType)]) : stored;
  }

  /** What a block's result adds to the stream. */
  #update(result: string, postNorm: TensorSpec | undefined): string {
    return this.graph.scaled(postNorm ? this.normalize(result, postNorm) : result, this.spec.residualScale);
  }

  #addAndNormalize(update: string, residual: string, weight: TensorSpec): Stream {
    const stream = { residual: this.graph.uniqueName("residual"), normalized: this.graph.uniqueName("normalized") };
    this.graph.node(
      "com.microsoft:SkipSimplifiedLayerNormalization",
      [update, residual, this.normScale(weight)],
      [stream.normalized, "", "", stream.residual],
      { epsilon: this.spec.architecture.normEpsilon },
    );
    return stream;
  }

  #endLayer(
    update: string,
    before: string,
    ownInput: string | undefined,
    layer: LayerSpec,
    nextNorm: TensorSpec,
  ): Stream {
    const { graph } = this;
    const { perLayerInput, outputScale } = layer;
    if (!perLayerInput && !outputScale) return this.#addAndNormalize(update, before, nextNorm);
    let residual = graph.apply("Add", [update, before]);
    if (perLayerInput) {
      const { gate, projection, norm } = perLayerInput;
      const gated = graph.apply("Mul", [graph.gelu(graph.linear(residual, [gate])), ownInput!]);
      residual = graph.apply("Add", [residual, this.normalize(graph.linear(gated, [projection]), norm)]);
    }
    if (outputScale) residual = graph.apply("Mul", [residual, graph.tensor(outputScale)]);
    return { residual, normalized: this.normalize(residual, nextNorm) };
  }

  #feedForward(input: string, { mlp, experts }: LayerSpec): string {
    const { graph } = this;
    if (!experts) return this.#mlp(input, mlp!);
    // A small error in a score would choose another expert.
    const scores = graph.reshape(graph.linear(input, [experts.router], "f32"), [-1, experts.router.weight.shape[0]!]);
    let mixed = this.mixExperts!(input, scores, experts);
    if (!experts.renormalizes) {
      const chosen = [graph.uniqueName("probabilities"), graph.uniqueName("experts")];
      graph.node(
        "TopK",
        [graph.apply("Softmax", [graph.cast(scores, DataType.FLOAT)]), graph.integers([experts.chosen])],
        chosen,
      );
      const share = graph.apply("ReduceSum", [chosen[0]!, graph.integers([1])]);
      mixed = graph.apply("Mul", [mixed, graph.cast(share, graph.floatType)]);
    }
    return mlp ? graph.apply("Add", [mixed, this.#mlp(input, mlp)]) : mixed;
  }

  #mlp(input: string, { gateUp, down, activation, outputGate }: MlpSpec): string {
    const { graph } = this;
    const result = graph.linear(this.gatedUnit(graph.linear(input, gateUp), activation), [down]);
    if (!outputGate) return result;
    return graph.apply("Mul", [result, graph.apply("Sigmoid", [graph.linear(input, [outputGate], "f32")])]);
  }
}
