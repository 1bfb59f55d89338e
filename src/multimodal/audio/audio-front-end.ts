import { setImmediate } from "node:timers/promises";
import { Code, invalid, StatorError } from "../../common/stator-error.js";
import { decodeAudio } from "../ffmpeg/decode-audio.js";
import type { DecodeLimits, MediaFrontEnd, Piece } from "../media.js";
import type { AudioModel } from "./audio-model.js";
import { decodeWav } from "./decode-wav.js";
import { SAMPLE_RATE } from "./log-mel.js";
import { checkLength } from "./read-windows.js";
import { splitWindows } from "./split-windows.js";
import { readWavHeader } from "./wav-header.js";
import { embeddingRowsOf } from "./window-lengths.js";

const QWEN2_AUDIO_PLACEHOLDER = "<|AUDIO|>";

/** Each piece is the samples of one window, without padding. */
export function createAudioFrontEnd(model: Pick<AudioModel, "kind">): MediaFrontEnd {
  const placeholder = model.kind === "embedder" ? QWEN2_AUDIO_PLACEHOLDER : "";
  return {
    kinds: ["audio"],
    placeholder,
    async prepare(kind, bytes, limits, signal) {
      if (kind !== "audio") throw invalid("media", "must be audio for this model", kind);
      const samples = await decode(bytes, limits, signal);
      checkLength(samples.length);
      const pieces: Piece[] = [];
      for (const window of splitWindows(samples)) {
        // A copy, since posting a view to another thread would send the whole recording.
        pieces.push({ values: window.slice() });
        await setImmediate();
        signal.throwIfAborted();
      }
      const rows = pieces.reduce((sum, { values }) => sum + embeddingRowsOf(values.length), 0);
      return { pieces, text: placeholder.repeat(rows) };
    },
  };
}

function decode(bytes: Uint8Array, limits: DecodeLimits, signal: AbortSignal): Promise<Float32Array> {
  if (bytes.length === 0) throw new StatorError(Code.InvalidArgument, "audio is an empty file", { field: "audio" });
  const wav = readWavHeader(bytes);
  return wav
    ? decodeWav(wav, SAMPLE_RATE, limits, signal)
    : decodeAudio(bytes, { sampleRate: SAMPLE_RATE }, limits, signal);
}
