import { openSession, type ThreadOptions } from "../../engine/onnx/open-session.js";
import { TextModel } from "../../prompt/text-model.js";
import type { PieceRunner } from "../media.js";
import type { AudioEmbedder, AudioModel, Transcriber } from "./audio-model.js";
import { AudioPort } from "./audio-ports.js";
import { encodeWindow, startDecoding } from "./audio-steps.js";
import { greedyTranscript } from "./greedy-transcript.js";

/** From peak to peak: four steps of a 16-bit sample, which leaves room for dither. */
const SILENT_SWING = 4 / 2 ** 15;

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
    async run({ values }) {
      // Given nothing to hear, Whisper makes words up.
      if (isSilent(values)) return { text: "" };
      const step = await startDecoding(decoder, model.decoder, await encodeWindow(encoder, model, values));
      const tokens = await greedyTranscript(step, model.rules, model.decoder.contextLength);
      const detokenizer = textModel.createDetokenizer([]);
      return {
        text: tokens
          .map((token) => detokenizer.push(token))
          .join("")
          .trim(),
      };
    },
    async close() {
      await Promise.all([encoder.release(), decoder.release()]);
    },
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
