import { DataType, tensorType } from "../../engine/onnx/convert/graph-builder.js";
import type { WeightedGraph } from "../../engine/onnx/convert/weighted-graph.js";
import { pastPort, presentPort } from "../../engine/onnx/graph-ports.js";
import type { DecoderShape } from "./audio-config.js";
import { AudioPort, soundPort } from "./audio-ports.js";
import { planeType, WhisperBlocks } from "./whisper-blocks.js";

export const TOKEN_TABLE = "decoder.embed_tokens.weight";
export const HEAD = "proj_out.weight";

/** Builds one step of Whisper's decoder. It takes a single token, so it needs no causal mask. */
export function buildWhisperDecoderGraph(graph: WeightedGraph, shape: DecoderShape): Uint8Array {
  const { vocabSize, contextLength, width } = shape;
  const blocks = new WhisperBlocks(graph, shape);
  declarePorts(graph, shape);

  const lookUp = (name: string, rows: number, index: string): string =>
    graph.apply("Gather", [graph.tensor({ name, shape: [rows, width] }), index]);
  const token = lookUp(TOKEN_TABLE, vocabSize, AudioPort.token);
  const position = lookUp("decoder.embed_positions.weight", contextLength, AudioPort.tokenPosition);
  let stream = graph.apply("Add", [token, position]);
  for (let index = 0; index < shape.layers; index++) {
    const layer = `decoder.layers.${index}`;
    const planes = [2 * index, 2 * index + 1];
    stream = blocks.selfAttention(stream, layer, {
      past: planes.map(pastPort),
      present: planes.map(presentPort),
    });
    stream = blocks.crossAttention(stream, layer, planes.map(soundPort));
    stream = blocks.feedForward(stream, layer);
  }
  const normalized = blocks.normalize(stream, "decoder.layer_norm");
  graph.multiply(normalized, graph.matrix([{ name: HEAD, shape: [vocabSize, width] }]), AudioPort.logits);
  return graph.serialize("whisper_decoder");
}

function declarePorts(graph: WeightedGraph, shape: DecoderShape): void {
  graph.input(AudioPort.token, tensorType(DataType.INT32, [1, 1]));
  graph.input(AudioPort.tokenPosition, tensorType(DataType.INT32, [1, 1]));
  graph.output(AudioPort.logits, tensorType(DataType.FLOAT, [1, 1, shape.vocabSize]));
  for (let plane = 0; plane < 2 * shape.layers; plane++) {
    graph.input(soundPort(plane), planeType(shape, "positions"));
    graph.input(pastPort(plane), planeType(shape, "earlier_tokens"));
    graph.output(presentPort(plane), planeType(shape, "tokens"));
  }
}
