import { invalid } from "../../common/stator-error.js";
import { withDecodeSlot } from "../decode-slot.js";
import { inSlices } from "../in-slices.js";
import type { DecodeLimits } from "../media.js";
import { resample } from "./resample.js";
import type { SampleFormat, Wav } from "./wav-header.js";

const SAMPLE_READERS: Record<SampleFormat, (data: DataView, offset: number) => number> = {
  u8: (data, offset) => data.getUint8(offset) / 2 ** 7 - 1,
  s16: (data, offset) => data.getInt16(offset, true) / 2 ** 15,
  s24: (data, offset) => (data.getInt16(offset + 1, true) * 2 ** 8 + data.getUint8(offset)) / 2 ** 23,
  s32: (data, offset) => data.getInt32(offset, true) / 2 ** 31,
  f32: (data, offset) => data.getFloat32(offset, true),
  f64: (data, offset) => data.getFloat64(offset, true),
};

/** How much `streamWav` decodes at once. */
const PIECE_SECONDS = 30;

/** Gives one channel at `sampleRate`. A recording that is too long is refused before any sample is read. */
export async function decodeWav(
  wav: Wav,
  sampleRate: number,
  limits: DecodeLimits,
  signal: AbortSignal,
): Promise<Float32Array> {
  const seconds = wav.frames / wav.sampleRate;
  if (seconds > limits.maxSeconds) {
    throw invalid("audio", `must last at most ${limits.maxSeconds} seconds`, Math.ceil(seconds * 100) / 100);
  }
  return withDecodeSlot("audio", limits, signal, async (deadline) =>
    resample(await mixDown(wav, deadline), wav.sampleRate, sampleRate, deadline),
  );
}

/** The same samples, in pieces that are each decoded when they are asked for. */
export async function* streamWav(wav: Wav, sampleRate: number, signal: AbortSignal): AsyncGenerator<Float32Array> {
  const frameBytes = wav.channels * wav.sampleBytes;
  // At a whole second both rates have a sample, and the resampler's filter reaches less far than one.
  for (let second = 0; second * wav.sampleRate < wav.frames; second += PIECE_SECONDS) {
    const lead = Math.min(second, 1);
    const first = (second - lead) * wav.sampleRate;
    const frames = Math.min((lead + PIECE_SECONDS + 1) * wav.sampleRate, wav.frames - first);
    const mono = await mixDown({ ...wav, frames, data: wav.data.subarray(first * frameBytes) }, signal);
    const samples = await resample(mono, wav.sampleRate, sampleRate, signal);
    yield samples.subarray(lead * sampleRate, (lead + PIECE_SECONDS) * sampleRate);
  }
}

async function mixDown(wav: Wav, signal: AbortSignal): Promise<Float32Array> {
  const { frames, channels, sampleBytes } = wav;
  const data = new DataView(wav.data.buffer, wav.data.byteOffset, wav.data.byteLength);
  const read = SAMPLE_READERS[wav.sampleFormat];
  const mono = new Float32Array(frames);
  await inSlices(frames, channels, signal, (start, end) => {
    for (let frame = start; frame < end; frame++) {
      let sum = 0;
      for (let channel = 0; channel < channels; channel++) {
        const sample = read(data, (frame * channels + channel) * sampleBytes);
        if (!Number.isFinite(sample)) throw invalid("audio", "must hold only finite samples", sample);
        // Floats may go past full scale, where a player would clip them too.
        sum += Math.max(-1, Math.min(1, sample));
      }
      mono[frame] = sum / channels;
    }
  });
  return mono;
}
