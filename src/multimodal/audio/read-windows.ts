import { Code, invalid, StatorError } from "../../common/stator-error.js";
import { streamAudio } from "../ffmpeg/decode-audio.js";
import { streamWav } from "./decode-wav.js";
import { FRAME_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES } from "./log-mel.js";
import { splitWindows } from "./split-windows.js";
import { readWavHeader } from "./wav-header.js";

/** A small file can hold days of near silence. */
export const MAX_RECORDING_SECONDS = 4 * 3600;
/** Decoding waits for the model, so this bounds only ffmpeg's processor time. */
const LIMITS = { maxPixels: 0, maxSeconds: MAX_RECORDING_SECONDS, timeoutMs: 120_000 };

/** The windows of `splitWindows`, each decoded when it is asked for, so that memory does not grow with the recording. */
export async function* readWindows(file: Uint8Array, signal: AbortSignal): AsyncGenerator<Float32Array> {
  // One sample past a window shows that it needs a cut.
  const pending = new Float32Array(WINDOW_SAMPLES + 1);
  let [length, total] = [0, 0];
  for await (let samples of decode(file, signal)) {
    total += samples.length;
    if (total > MAX_RECORDING_SECONDS * SAMPLE_RATE) throw tooLong();
    while (samples.length > 0) {
      const taken = samples.subarray(0, pending.length - length);
      pending.set(taken, length);
      length += taken.length;
      samples = samples.subarray(taken.length);
      if (length < pending.length) break;
      const [window] = splitWindows(pending);
      yield window!.slice();
      pending.copyWithin(0, window!.length);
      length -= window!.length;
    }
  }
  checkLength(total);
  yield pending.slice(0, length);
}

export function checkLength(samples: number): void {
  if (samples < FRAME_SAMPLES)
    throw invalid("audio", `must last at least ${FRAME_SAMPLES / SAMPLE_RATE} seconds`, samples / SAMPLE_RATE);
}

function decode(file: Uint8Array, signal: AbortSignal): AsyncIterable<Float32Array> {
  const wav = readWavHeader(file);
  if (!wav) return streamAudio(file, { sampleRate: SAMPLE_RATE, overflow: tooLong }, LIMITS, signal);
  if (wav.frames > MAX_RECORDING_SECONDS * wav.sampleRate) throw tooLong();
  return streamWav(wav, SAMPLE_RATE, signal);
}

function tooLong(): StatorError {
  const message = `audio must last at most ${MAX_RECORDING_SECONDS} seconds, got more`;
  return new StatorError(Code.InvalidArgument, message, { field: "audio" });
}
