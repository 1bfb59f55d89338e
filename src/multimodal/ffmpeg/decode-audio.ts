import { withDecodeSlot } from "../decode-slot.js";
import type { DecodeLimits } from "../media.js";
import { tooLong, undecodable } from "./refusals.js";
import { runFfmpeg } from "./run-ffmpeg.js";

/** Lossy codecs pad to whole blocks, so a recording of exactly the limit decodes to a little more. */
const PADDING_SECONDS = 0.25;

/** A file's first audio stream as mono samples. Its length is measured as it is decoded, whatever a header says. */
export function decodeAudio(
  bytes: Uint8Array,
  { sampleRate }: { sampleRate: number },
  limits: DecodeLimits,
  signal: AbortSignal,
): Promise<Float32Array> {
  return withDecodeSlot("audio", limits, signal, async (deadline) => {
    const output = await runFfmpeg(
      bytes,
      {
        kind: "audio",
        limits,
        // Without rematrix_maxval, channels are mixed to more than their mean.
        outputOptions: ["-map", "0:a:0", "-af", `aresample=${sampleRate}:rematrix_maxval=1`, "-ac", "1", "-f", "f32le"],
        maxOutputBytes: (limits.maxSeconds + PADDING_SECONDS) * sampleRate * Float32Array.BYTES_PER_ELEMENT,
        overflow: () => tooLong("audio", limits),
      },
      deadline,
    );
    const decoded = Math.floor(output.length / Float32Array.BYTES_PER_ELEMENT);
    const samples = new Float32Array(Math.min(decoded, Math.floor(limits.maxSeconds * sampleRate)));
    output.copy(new Uint8Array(samples.buffer));
    if (samples.length === 0 || !samples.every(Number.isFinite)) throw undecodable("audio");
    return samples;
  });
}
