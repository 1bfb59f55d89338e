import type { InferenceSession, Tensor } from "onnxruntime-node";
import { pastPort, presentPort } from "../../engine/onnx/graph-ports.js";
import { openSession, type ThreadOptions } from "../../engine/onnx/open-session.js";
import { loadRuntime } from "../../engine/onnx/runtime.js";
import { TextModel } from "../../prompt/text-model.js";
import type { PieceRunner } from "../media.js";
import type { DecoderShape } from "./audio-config.js";
import type { AudioEmbedder, AudioModel, Transcriber } from "./audio-model.js";
import { AudioPort, soundPort } from "./audio-ports.js";
import { type DecoderStep, greedyTranscript } from "./greedy-transcript.js";
import { logMel, WINDOW_FRAMES } from "./log-mel.js";
import { positionsOf, WINDOW_POSITIONS } from "./window-lengths.js";

/** From peak to peak: four steps of a 16-bit sample, which leaves room for dither. */
const SILENT_SWING = 4 / 2 ** 15;
const EARLIER_TEXT = "<|startofprev|>";

/** Loads an audio model into ONNX Runtime. It keeps nothing between pieces. */
export function openAudioRunner(model: AudioModel, options: ThreadOptions): Promise<PieceRunner> {
  return model.kind === "embedder" ? openEmbedder(model, options) : openTranscriber(model, options);
}

async function openEmbedder(model: AudioEmbedder, options: ThreadOptions): Promise<PieceRunner> {
  const encoder = await openSession(model.encoderPath, options);
  return {
    async run({ values }) {
      const window = await encodeWindow(encoder, model, values);
      return { embeddings: window[AudioPort.encoded]!.data as Float32Array };
    },
    close: () => encoder.release(),
  };
}

async function openTranscriber(model: Transcriber, options: ThreadOptions): Promise<PieceRunner> {
  const textModel = TextModel.load(model.textFiles);
  const encoder = await openSession(model.encoderPath, options);
  const decoder = await openSession(model.decoderPath, options).catch(async (error: unknown) => {
    await encoder.release();
    throw error;
  });
  return {
    async run({ values, language, prompt }) {
      // Given nothing to hear, Whisper makes words up.
      if (isSilent(values)) return { text: "" };
      const window = await encodeWindow(encoder, model, values);
      const begin = (): Promise<DecoderStep> => startDecoding(decoder, model.decoder, window);
      const context = await contextOf(prompt, textModel, model);
      const heard = await greedyTranscript(begin, model.rules, model.decoder.contextLength, { language, context });
      const detokenizer = textModel.createDetokenizer([]);
      const pieces = heard.tokenIds.map((token) => detokenizer.push(token));
      return { ...heard, text: pieces.join("").trim() };
    },
    async close() {
      await Promise.all([encoder.release(), decoder.release()]);
    },
  };
}

/** The end of a prompt, as Whisper reads earlier text. It leaves half of the decoder's positions to the transcript. */
async function contextOf(prompt: string | undefined, text: TextModel, model: Transcriber): Promise<number[]> {
  const marker = text.tokenId(EARLIER_TEXT);
  if (!prompt?.trim() || marker === undefined) return [];
  const tokens = await text.encodeText(` ${prompt.trim()}`, { addSpecialTokens: false });
  const most = (model.decoder.contextLength >> 1) - 1;
  return [marker, ...tokens.filter((token) => token < model.rules.end).slice(-most)];
}

/** The outputs of the encoder's graph, by port. */
type EncodedWindow = InferenceSession.ReturnType;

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

function isSilent(samples: Float32Array): boolean {
  let [lowest, highest] = [Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY];
  for (const sample of samples) {
    lowest = Math.min(lowest, sample);
    highest = Math.max(highest, sample);
    if (highest - lowest > SILENT_SWING) return false;
  }
  return true;
}
