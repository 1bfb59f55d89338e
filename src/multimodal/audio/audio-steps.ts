import type { InferenceSession, Tensor } from "onnxruntime-node";
import { pastPort, presentPort } from "../../engine/onnx/graph-ports.js";
import { loadRuntime } from "../../engine/onnx/runtime.js";
import type { DecoderShape } from "./audio-config.js";
import type { AudioModel } from "./audio-model.js";
import { AudioPort, soundPort } from "./audio-ports.js";
import type { DecoderStep } from "./greedy-transcript.js";
import { logMel, WINDOW_FRAMES } from "./log-mel.js";
import { positionsOf, WINDOW_POSITIONS } from "./window-lengths.js";

/** The outputs of the encoder's graph, by port. */
export type EncodedWindow = InferenceSession.ReturnType;

export async function encodeWindow(
  encoder: InferenceSession,
  { kind, melBins }: AudioModel,
  samples: Float32Array,
): Promise<EncodedWindow> {
  const { Tensor } = await loadRuntime();
  // Whisper was trained to attend to its padding, and Qwen2-Audio to ignore it.
  const positions = kind === "transcriber" ? WINDOW_POSITIONS : positionsOf(samples.length);
  return encoder.run({
    [AudioPort.features]: new Tensor(logMel(samples, melBins), [1, WINDOW_FRAMES, melBins]),
    [AudioPort.positions]: new Tensor(BigInt64Array.of(BigInt(positions)), [1]),
  });
}

/** Starts an empty sequence that attends to one window. The step that it gives holds the KV cache. */
export async function startDecoding(
  decoder: InferenceSession,
  { layers, heads, width }: DecoderShape,
  window: EncodedWindow,
): Promise<DecoderStep> {
  const { Tensor } = await loadRuntime();
  const planes = Array.from({ length: 2 * layers }, (_, plane) => plane);
  const inputs: Record<string, Tensor> = {};
  for (const plane of planes) {
    inputs[soundPort(plane)] = window[soundPort(plane)]!;
    inputs[pastPort(plane)] = new Tensor(new Float32Array(0), [1, heads, 0, width / heads]);
  }
  let position = 0;
  return async (token) => {
    inputs[AudioPort.token] = new Tensor(Int32Array.of(token), [1, 1]);
    inputs[AudioPort.tokenPosition] = new Tensor(Int32Array.of(position++), [1, 1]);
    const outputs = await decoder.run(inputs);
    for (const plane of planes) inputs[pastPort(plane)] = outputs[presentPort(plane)]!;
    return outputs[AudioPort.logits]!.data as Float32Array;
  };
}
