import { DataType, tensorType, type ValueType } from "../../engine/onnx/convert/graph-builder.js";
import type { WeightedGraph } from "../../engine/onnx/convert/weighted-graph.js";
import { linear } from "../../model/decoder-spec.js";
import type { AudioConfig, DecoderShape, EncoderShape } from "./audio-config.js";
import { AudioPort, soundPort } from "./audio-ports.js";
import { WINDOW_FRAMES } from "./log-mel.js";
import { planeType, WhisperBlocks } from "./whisper-blocks.js";
import { CONVOLUTION_STRIDE, POOLED_POSITIONS, WINDOW_POSITIONS } from "./window-lengths.js";

const CONVOLUTION_KERNEL = 3;
/** Convolutions and pooling want time as the last axis, and the layers want it before the channels. */
const SWAP_TIME_AND_CHANNELS = [0, 2, 1];

/** Whisper's encoder, followed by what its family's decoder or language model reads. */
export function buildAudioEncoderGraph(graph: WeightedGraph, config: AudioConfig): Uint8Array {
  const { layers, width } = config.encoder;
  const blocks = new WhisperBlocks(graph, config.encoder);
  const rowsType = (size: number): ValueType => tensorType(DataType.FLOAT, [1, "rows", size]);
  let stream = embed(graph, config.encoder);
  for (let index = 0; index < layers; index++) {
    stream = blocks.selfAttention(stream, `encoder.layers.${index}`);
    stream = blocks.feedForward(stream, `encoder.layers.${index}`);
  }
  if (config.family === "whisper") {
    const states = blocks.normalize(stream, "encoder.layer_norm");
    output(graph, AudioPort.encoded, states, rowsType(config.decoder.width));
    outputSoundPlanes(graph, blocks, states, config.decoder);
  } else {
    const states = blocks.normalize(pool(graph, stream), "encoder.layer_norm");
    const projector = linear("multi_modal_projector.linear", config.embeddingSize, width, true);
    output(graph, AudioPort.encoded, graph.linear(states, [projector]), rowsType(config.embeddingSize));
  }
  return graph.serialize(`${config.family}_encoder`);
}

function embed(graph: WeightedGraph, { melBins, width }: EncoderShape): string {
  const convolve = (input: string, module: string, channels: number, stride: number): string => {
    const kernel = graph.tensor({ name: `${module}.weight`, shape: [width, channels, CONVOLUTION_KERNEL] });
    const weights = [kernel, graph.tensor({ name: `${module}.bias`, shape: [width] })];
    const pad = BigInt(CONVOLUTION_KERNEL >> 1);
    const convolved = graph.apply("Conv", [input, ...weights], { pads: [pad, pad], strides: [BigInt(stride)] });
    return graph.apply("Gelu", [convolved]);
  };
  graph.input(AudioPort.features, tensorType(DataType.FLOAT, [1, WINDOW_FRAMES, melBins]));
  graph.input(AudioPort.positions, tensorType(DataType.INT64, [1]));
  const features = graph.transpose(AudioPort.features, SWAP_TIME_AND_CHANNELS);
  const first = convolve(features, "encoder.conv1", melBins, 1);
  const second = convolve(first, "encoder.conv2", width, CONVOLUTION_STRIDE);
  const table = graph.tensor({ name: "encoder.embed_positions.weight", shape: [WINDOW_POSITIONS, width] });
  const embedded = graph.apply("Add", [graph.transpose(second, SWAP_TIME_AND_CHANNELS), table]);
  // Dropping the padding gives what masking it would, and a short recording then costs less.
  return graph.apply("Slice", [embedded, graph.integers([0]), AudioPort.positions, graph.integers([1])]);
}

function outputSoundPlanes(graph: WeightedGraph, blocks: WhisperBlocks, states: string, decoder: DecoderShape): void {
  const { layers, heads, width } = decoder;
  for (let plane = 0; plane < 2 * layers; plane++) {
    const module = `decoder.layers.${plane >> 1}.encoder_attn`;
    const projected = blocks.project(states, module, plane % 2 === 0 ? "k_proj" : "v_proj");
    const byHead = graph.reshape(projected, [0, 0, heads, width / heads]);
    output(graph, soundPort(plane), graph.transpose(byHead, [0, 2, 1, 3]), planeType(decoder, "rows"));
  }
}

function pool(graph: WeightedGraph, stream: string): string {
  const span = [BigInt(POOLED_POSITIONS)];
  const byChannel = graph.transpose(stream, SWAP_TIME_AND_CHANNELS);
  const pooled = graph.apply("AveragePool", [byChannel], { kernel_shape: span, strides: span });
  return graph.transpose(pooled, SWAP_TIME_AND_CHANNELS);
}

function output(graph: WeightedGraph, port: string, value: string, type: ValueType): void {
  graph.node("Identity", [value], [port]);
  graph.output(port, type);
}
