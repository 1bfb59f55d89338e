import { DataType } from "../../engine/onnx/convert/graph-builder.js";
import { PaddedGraph } from "../../engine/onnx/convert/padded-graph.js";
import type { Matrix } from "../../engine/onnx/convert/weight-layout.js";
import { atLeastQ8 } from "../../engine/onnx/convert/weighted-graph.js";
import { Port as DecoderPort } from "../../engine/onnx/graph-ports.js";
import type { HeadSpec } from "../head-spec.js";
import { Port } from "./ports.js";

/** A language model's layers, run once over whole inputs, with no cache. */
export class DecoderStack extends PaddedGraph {
  #embedding: Matrix | undefined;

  /** Gives the last states, as `[rows, tokens, width]`, of every token or of each row's last. */
  states(lastOnly: boolean): string {
    const { graph, spec } = this;
    const [rows, length] = [graph.sizeOf(Port.tokens, 0), graph.sizeOf(Port.tokens, 1)];
    const lastPosition = graph.cast(graph.apply("Sub", [length, graph.integers([1])]), DataType.INT32);
    graph.node("Expand", [lastPosition, rows], [DecoderPort.lastPositions]);
    graph.node("Squeeze", [graph.cast(length, DataType.INT32)], [DecoderPort.longest]);
    const starts = graph.apply("Mul", [graph.reshape(graph.indices(Port.tokens, 0), [-1, 1]), length]);
    const places = graph.indices(Port.tokens, 1);
    const wanted = graph.apply("Add", [starts, lastOnly ? graph.apply("ReduceMax", [places]) : places]);

    this.addPositionTables();
    this.#embedding = graph.matrix([spec.embedding], atLeastQ8(graph.precision));
    return this.decode(this.lookUp(this.#embedding, Port.tokens), wanted);
  }

  /** From pooled states, the logit of one token less that of another. No other row of the head is read. */
  score(pooled: string, { yes, no }: NonNullable<HeadSpec["answer"]>): string {
    const { graph, spec } = this;
    const { tiedEmbeddings } = spec.architecture;
    const head = tiedEmbeddings ? this.#embedding! : graph.matrix([spec.head], atLeastQ8(graph.precision));
    const rowOf = (token: number): string => this.lookUp(head, graph.integers([token]));
    const direction = no === undefined ? rowOf(yes) : graph.apply("Sub", [rowOf(yes), rowOf(no)]);
    return graph.apply("MatMul", [pooled, graph.reshape(direction, [-1, 1])]);
  }

  protected override pastOf(): string {
    return "";
  }
}
