import type { StatorError } from "../../common/stator-error.js";
import { withDecodeSlot } from "../decode-slot.js";
import type { DecodeLimits } from "../media.js";
import { tooLong, undecodable } from "./refusals.js";
import { type FfmpegJob, runFfmpeg, streamFfmpeg } from "./run-ffmpeg.js";

/** Lossy codecs pad to whole blocks, so a recording of exactly the limit decodes to a little more. */
const PADDING_SECONDS = 0.25;
const SAMPLE_BYTES = Float32Array.BYTES_PER_ELEMENT;

/** A file's first audio stream as mono samples. Its length is measured as it is decoded, whatever a header says. */
export function decodeAudio(
  bytes: Uint8Array,
  { sampleRate }: { sampleRate: number },
  limits: DecodeLimits,
  signal: AbortSignal,
): Promise<Float32Array> {
  return withDecodeSlot("audio", limits, signal, async (deadline) => {
    const job = jobOf(sampleRate, limits, () => tooLong("audio", limits));
    const output = await runFfmpeg(bytes, job, deadline);
    const samples = toSamples(output.subarray(0, Math.floor(limits.maxSeconds * sampleRate) * SAMPLE_BYTES));
    if (samples.length === 0) throw undecodable("audio");
    return samples;
  });
}

/** The same samples as they are read. It takes no decode slot, so its caller bounds how many are open. */
export async function* streamAudio(
  bytes: Uint8Array,
  { sampleRate, overflow }: { sampleRate: number; overflow(): StatorError },
  limits: DecodeLimits,
  signal: AbortSignal,
): AsyncGenerator<Float32Array> {
  let rest: Buffer = Buffer.alloc(0);
  for await (const chunk of streamFfmpeg(bytes, jobOf(sampleRate, limits, overflow), signal)) {
    const output = Buffer.concat([rest, chunk]);
    const samples = toSamples(output);
    rest = output.subarray(samples.byteLength);
    yield samples;
  }
}

function jobOf(sampleRate: number, limits: DecodeLimits, overflow: () => StatorError): FfmpegJob {
  return {
    kind: "audio",
    limits,
    // Without rematrix_maxval, channels are mixed to more than their mean.
    outputOptions: ["-map", "0:a:0", "-af", `aresample=${sampleRate}:rematrix_maxval=1`, "-ac", "1", "-f", "f32le"],
    maxOutputBytes: (limits.maxSeconds + PADDING_SECONDS) * sampleRate * SAMPLE_BYTES,
    overflow,
  };
}

/** A copy of the whole samples in `output`. */
function toSamples(output: Buffer): Float32Array {
  const samples = new Float32Array(Math.floor(output.length / SAMPLE_BYTES));
  output.copy(new Uint8Array(samples.buffer));
  if (!samples.every(Number.isFinite)) throw undecodable("audio");
  return samples;
}
