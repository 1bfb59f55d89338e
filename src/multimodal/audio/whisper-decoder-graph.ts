import { DataType, GraphBuilder, tensorType } from "../../engine/onnx/convert/graph-builder.js";
import type { Matrix, WeightWriter } from "../../engine/onnx/convert/weight-writer.js";
import { WeightedLayers } from "../../engine/onnx/convert/weighted-layers.js";
import { pastPort, presentPort } from "../../engine/onnx/graph-ports.js";
import type { DecoderShape } from "./audio-config.js";
import { AudioPort, soundPort } from "./audio-ports.js";
import { HEAD, TOKEN_TABLE } from "./audio-tensors.js";
import { planeType, WhisperBlocks } from "./whisper-blocks.js";

/** Builds one step of Whisper's decoder. It takes a single token, so it needs no causal mask. */
export async function buildWhisperDecoderGraph(
  shape: DecoderShape,
  weights: WeightWriter,
  bits: Matrix["bits"],
): Promise<Uint8Array> {
  const graph = new GraphBuilder();
  const layers = new WeightedLayers(graph, weights, bits);
  const blocks = new WhisperBlocks(graph, layers, shape);
  declarePorts(graph, shape);

  let stream = graph.apply("Add", [
    graph.apply("Gather", [await layers.tensor(TOKEN_TABLE), AudioPort.token]),
    graph.apply("Gather", [await layers.tensor("decoder.embed_positions.weight"), AudioPort.tokenPosition]),
  ]);
  for (let index = 0; index < shape.layers; index++) {
    const layer = `decoder.layers.${index}`;
    const planes = [2 * index, 2 * index + 1];
    stream = await blocks.selfAttention(stream, layer, {
      past: planes.map(pastPort),
      present: planes.map(presentPort),
    });
    stream = await blocks.crossAttention(stream, layer, planes.map(soundPort));
    stream = await blocks.feedForward(stream, layer);
  }
  const normalized = await blocks.normalize(stream, "decoder.layer_norm");
  layers.multiply(normalized, await weights.matrix([`${HEAD}.weight`], bits), AudioPort.logits);
  return graph.serialize("whisper_decoder");
}

function declarePorts(graph: GraphBuilder, shape: DecoderShape): void {
  graph.input(AudioPort.token, tensorType(DataType.INT32, [1, 1]));
  graph.input(AudioPort.tokenPosition, tensorType(DataType.INT32, [1, 1]));
  graph.output(AudioPort.logits, tensorType(DataType.FLOAT, [1, 1, shape.vocabSize]));
  for (let plane = 0; plane < 2 * shape.layers; plane++) {
    graph.input(soundPort(plane), planeType(shape, "positions"));
    graph.input(pastPort(plane), planeType(shape, "earlier_tokens"));
    graph.output(presentPort(plane), planeType(shape, "tokens"));
  }
}
