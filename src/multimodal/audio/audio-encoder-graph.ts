import { DataType, GraphBuilder, tensorType } from "../../engine/onnx/convert/graph-builder.js";
import type { Matrix, WeightWriter } from "../../engine/onnx/convert/weight-writer.js";
import { WeightedLayers } from "../../engine/onnx/convert/weighted-layers.js";
import type { AudioConfig, DecoderShape } from "./audio-config.js";
import { AudioPort, soundPort } from "./audio-ports.js";
import { CONVOLUTION_KERNEL, PROJECTOR } from "./audio-tensors.js";
import { WINDOW_FRAMES } from "./log-mel.js";
import { planeType, WhisperBlocks } from "./whisper-blocks.js";
import { CONVOLUTION_STRIDE, POOLED_POSITIONS } from "./window-lengths.js";

/** Convolutions and pooling want time as the last axis, and the layers want it before the channels. */
const SWAP_TIME_AND_CHANNELS = [0, 2, 1];

/** Builds Whisper's encoder, followed by what its family's decoder or language model reads. */
export function buildAudioEncoderGraph(
  config: AudioConfig,
  weights: WeightWriter,
  bits: Matrix["bits"],
): Promise<Uint8Array> {
  return new AudioEncoderGraph(config, weights, bits).build();
}

class AudioEncoderGraph {
  readonly #graph = new GraphBuilder();
  readonly #config: AudioConfig;
  readonly #layers: WeightedLayers;
  readonly #blocks: WhisperBlocks;

  constructor(config: AudioConfig, weights: WeightWriter, bits: Matrix["bits"]) {
    this.#config = config;
    this.#layers = new WeightedLayers(this.#graph, weights, bits);
    this.#blocks = new WhisperBlocks(this.#graph, this.#layers, config.encoder);
  }

  async build(): Promise<Uint8Array> {
    const config = this.#config;
    let stream = await this.#embed();
    for (let index = 0; index < config.encoder.layers; index++) {
      stream = await this.#blocks.selfAttention(stream, `encoder.layers.${index}`);
      stream = await this.#blocks.feedForward(stream, `encoder.layers.${index}`);
    }
    if (config.family === "whisper") await this.#finishForDecoder(stream, config.decoder);
    else await this.#finishForLanguageModel(stream, config.embeddingSize);
    return this.#graph.serialize(`${config.family}_encoder`);
  }

  async #embed(): Promise<string> {
    const graph = this.#graph;
    graph.input(AudioPort.features, tensorType(DataType.FLOAT, [1, WINDOW_FRAMES, this.#config.encoder.melBins]));
    graph.input(AudioPort.positions, tensorType(DataType.INT64, [1]));
    const first = await this.#convolve(graph.transpose(AudioPort.features, SWAP_TIME_AND_CHANNELS), "encoder.conv1", 1);
    const second = await this.#convolve(first, "encoder.conv2", CONVOLUTION_STRIDE);
    const table = await this.#layers.tensor("encoder.embed_positions.weight");
    const embedded = graph.apply("Add", [graph.transpose(second, SWAP_TIME_AND_CHANNELS), table]);
    // Dropping the padding gives what masking it would, and a short recording then costs less.
    return graph.apply("Slice", [embedded, graph.integers([0]), AudioPort.positions, graph.integers([1])]);
  }

  async #convolve(input: string, module: string, stride: number): Promise<string> {
    const weights = [await this.#layers.tensor(`${module}.weight`), await this.#layers.tensor(`${module}.bias`)];
    const pad = BigInt(CONVOLUTION_KERNEL >> 1);
    const convolved = this.#graph.apply("Conv", [input, ...weights], { pads: [pad, pad], strides: [BigInt(stride)] });
    return this.#graph.apply("Gelu", [convolved]);
  }

  async #finishForDecoder(stream: string, decoder: DecoderShape): Promise<void> {
    const graph = this.#graph;
    const { layers, heads, width } = decoder;
    const states = await this.#blocks.normalize(stream, "encoder.layer_norm");
    this.#outputEncoded(states, width);
    for (let plane = 0; plane < 2 * layers; plane++) {
      const module = `decoder.layers.${plane >> 1}.encoder_attn.${plane % 2 === 0 ? "k_proj" : "v_proj"}`;
      const byHead = graph.reshape(await this.#layers.linear(states, module), [0, 0, heads, width / heads]);
      graph.node("Identity", [graph.transpose(byHead, [0, 2, 1, 3])], [soundPort(plane)]);
      graph.output(soundPort(plane), planeType(decoder, "rows"));
    }
  }

  async #finishForLanguageModel(stream: string, embeddingSize: number): Promise<void> {
    const graph = this.#graph;
    const span = [BigInt(POOLED_POSITIONS)];
    const pooled = graph.apply("AveragePool", [graph.transpose(stream, SWAP_TIME_AND_CHANNELS)], {
      kernel_shape: span,
      strides: span,
    });
    const states = await this.#blocks.normalize(graph.transpose(pooled, SWAP_TIME_AND_CHANNELS), "encoder.layer_norm");
    this.#outputEncoded(await this.#layers.linear(states, PROJECTOR), embeddingSize);
  }

  #outputEncoded(value: string, width: number): void {
    this.#graph.node("Identity", [value], [AudioPort.encoded]);
    this.#graph.output(AudioPort.encoded, tensorType(DataType.FLOAT, [1, "rows", width]));
  }
}
