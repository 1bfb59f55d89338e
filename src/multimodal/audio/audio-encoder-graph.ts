import { DataType, tensorType } from "../../engine/onnx/convert/graph-builder.js";
import type { WeightedGraph } from "../../engine/onnx/convert/weighted-graph.js";
import { linear } from "../../model/decoder-spec.js";
import type { AudioConfig, DecoderShape } from "./audio-config.js";
import { AudioPort, soundPort } from "./audio-ports.js";
import { WINDOW_FRAMES } from "./log-mel.js";
import { planeType, WhisperBlocks } from "./whisper-blocks.js";
import { CONVOLUTION_STRIDE, POOLED_POSITIONS, WINDOW_POSITIONS } from "./window-lengths.js";

const CONVOLUTION_KERNEL = 3;
/** Convolutions and pooling want time as the last axis, and the layers want it before the channels. */
const SWAP_TIME_AND_CHANNELS = [0, 2, 1];

/** Whisper's encoder, followed by what its family's decoder or language model reads. */
export class AudioEncoderGraph {
  readonly #blocks: WhisperBlocks;

  constructor(
    private readonly graph: WeightedGraph,
    private readonly config: AudioConfig,
  ) {
    this.#blocks = new WhisperBlocks(graph, config.encoder);
  }

  build(): Uint8Array {
    const { config } = this;
    let stream = this.#embed();
    for (let index = 0; index < config.encoder.layers; index++) {
      stream = this.#blocks.selfAttention(stream, `encoder.layers.${index}`);
      stream = this.#blocks.feedForward(stream, `encoder.layers.${index}`);
    }
    if (config.family === "whisper") this.#finishForDecoder(stream, config.decoder);
    else this.#finishForLanguageModel(stream, config.embeddingSize);
    return this.graph.serialize(`${config.family}_encoder`);
  }

  #embed(): string {
    const { graph } = this;
    const { melBins, width } = this.config.encoder;
    graph.input(AudioPort.features, tensorType(DataType.FLOAT, [1, WINDOW_FRAMES, melBins]));
    graph.input(AudioPort.positions, tensorType(DataType.INT64, [1]));
    const features = graph.transpose(AudioPort.features, SWAP_TIME_AND_CHANNELS);
    const first = this.#convolve(features, "encoder.conv1", melBins, 1);
    const second = this.#convolve(first, "encoder.conv2", width, CONVOLUTION_STRIDE);
    const table = this.graph.tensor({ name: "encoder.embed_positions.weight", shape: [WINDOW_POSITIONS, width] });
    const embedded = graph.apply("Add", [graph.transpose(second, SWAP_TIME_AND_CHANNELS), table]);
    // Dropping the padding gives what masking it would, and a short recording then costs less.
    return graph.apply("Slice", [embedded, graph.integers([0]), AudioPort.positions, graph.integers([1])]);
  }

  #convolve(input: string, module: string, channels: number, stride: number): string {
    const { width } = this.config.encoder;
    const kernel = this.graph.tensor({ name: `${module}.weight`, shape: [width, channels, CONVOLUTION_KERNEL] });
    const weights = [kernel, this.graph.tensor({ name: `${module}.bias`, shape: [width] })];
    const pad = BigInt(CONVOLUTION_KERNEL >> 1);
    const convolved = this.graph.apply("Conv", [input, ...weights], { pads: [pad, pad], strides: [BigInt(stride)] });
    return this.graph.apply("Gelu", [convolved]);
  }

  #finishForDecoder(stream: string, decoder: DecoderShape): void {
    const { graph } = this;
    const { layers, heads, width } = decoder;
    const states = this.#blocks.normalize(stream, "encoder.layer_norm");
    this.#outputEncoded(states, width);
    for (let plane = 0; plane < 2 * layers; plane++) {
      const module = `decoder.layers.${plane >> 1}.encoder_attn`;
      const projected = this.#blocks.project(states, module, plane % 2 === 0 ? "k_proj" : "v_proj");
      const byHead = graph.reshape(projected, [0, 0, heads, width / heads]);
      graph.node("Identity", [graph.transpose(byHead, [0, 2, 1, 3])], [soundPort(plane)]);
      graph.output(soundPort(plane), planeType(decoder, "rows"));
    }
  }

  #finishForLanguageModel(stream: string, embeddingSize: number): void {
    const { graph } = this;
    const span = [BigInt(POOLED_POSITIONS)];
    const pooled = graph.apply("AveragePool", [graph.transpose(stream, SWAP_TIME_AND_CHANNELS)], {
      kernel_shape: span,
      strides: span,
    });
    const states = this.#blocks.normalize(graph.transpose(pooled, SWAP_TIME_AND_CHANNELS), "encoder.layer_norm");
    const projector = linear("multi_modal_projector.linear", embeddingSize, this.config.encoder.width, true);
    this.#outputEncoded(this.graph.linear(states, [projector]), embeddingSize);
  }

  #outputEncoded(value: string, width: number): void {
    this.graph.node("Identity", [value], [AudioPort.encoded]);
    this.graph.output(AudioPort.encoded, tensorType(DataType.FLOAT, [1, "rows", width]));
  }
}
