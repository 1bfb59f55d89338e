import { Code, invalid, StatorError } from "../../common/stator-error.js";

const MIN_SAMPLE_RATE = 1000;
const MAX_SAMPLE_RATE = 768_000;
const MAX_CHANNELS = 256;
const MAX_CHUNKS = 1024;

const RIFF_HEADER_BYTES = 12;
const CHUNK_HEADER_BYTES = 8;
const FORMAT_BYTES = 16;
const EXTENSIBLE_FORMAT_BYTES = 40;
const EXTENSIBLE = 0xfffe;
/** What follows the format tag in the GUID of an extensible format that stands for a plain one. */
const GUID_TAIL = "000000001000800000aa00389b71";

export type SampleFormat = "u8" | "s16" | "s24" | "s32" | "f32" | "f64";

/** By format tag, then by bytes per sample. */
const SAMPLE_FORMATS: Record<number, Record<number, SampleFormat>> = {
  1: { 1: "u8", 2: "s16", 3: "s24", 4: "s32" },
  3: { 4: "f32", 8: "f64" },
};

interface WavFormat {
  sampleFormat: SampleFormat;
  sampleBytes: number;
  channels: number;
  sampleRate: number;
}

export interface Wav extends WavFormat {
  /** A frame is one sample of each channel. */
  frames: number;
  /** A view of the file's own bytes. */
  data: Buffer;
}

/**
 * Finds the samples of an uncompressed WAV file without reading them. Gives undefined for any other format or codec.
 * Written here so that WAV needs no ffmpeg, and a recording that is too long is refused before it is decoded.
 */
export function readWavHeader(bytes: Uint8Array): Wav | undefined {
  const file = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  if (file.toString("latin1", 0, 4) !== "RIFF" || file.toString("latin1", 8, 12) !== "WAVE") return undefined;

  let format: WavFormat | undefined;
  let offset = RIFF_HEADER_BYTES;
  for (let chunk = 0; chunk < MAX_CHUNKS; chunk++) {
    const start = offset + CHUNK_HEADER_BYTES;
    if (start > file.length) throw corrupt("it ends before its data chunk");
    const id = file.toString("latin1", offset, offset + 4);
    const size = file.readUInt32LE(offset + 4);
    if (id === "fmt ") {
      format = readFormat(file.subarray(start, start + size));
      if (!format) return undefined;
    } else if (id === "data") {
      if (!format) throw corrupt("it has no fmt chunk before its data");
      // A program that writes to a pipe cannot go back to fill in the size. It leaves 0, or more than it ever writes.
      const data = file.subarray(start, size === 0 ? file.length : start + size);
      return { ...format, frames: Math.floor(data.length / (format.channels * format.sampleBytes)), data };
    }
    offset = start + size + (size % 2);
  }
  throw corrupt(`it has no data in its first ${MAX_CHUNKS} chunks`);
}

function readFormat(chunk: Buffer): WavFormat | undefined {
  if (chunk.length < FORMAT_BYTES) throw corrupt(`its fmt chunk has only ${chunk.length} bytes`);
  let tag = chunk.readUInt16LE(0);
  if (tag === EXTENSIBLE) {
    if (chunk.length < EXTENSIBLE_FORMAT_BYTES)
      throw corrupt(`its extensible fmt chunk has only ${chunk.length} bytes`);
    if (chunk.toString("hex", 26, EXTENSIBLE_FORMAT_BYTES) !== GUID_TAIL) return undefined;
    tag = chunk.readUInt16LE(24);
  }
  const formats = SAMPLE_FORMATS[tag];
  if (!formats) return undefined;

  const channels = chunk.readUInt16LE(2);
  if (channels < 1 || channels > MAX_CHANNELS)
    throw invalid("audio", `must have 1 to ${MAX_CHANNELS} channels`, channels);
  const sampleRate = chunk.readUInt32LE(4);
  if (sampleRate < MIN_SAMPLE_RATE || sampleRate > MAX_SAMPLE_RATE) {
    throw invalid("audio", `must have a sample rate from ${MIN_SAMPLE_RATE} to ${MAX_SAMPLE_RATE} Hz`, sampleRate);
  }
  // Samples of 12 or 20 bits fill whole bytes from the top, so they read as the next size up.
  const bits = chunk.readUInt16LE(14);
  const sampleBytes = Math.ceil(bits / 8);
  const sampleFormat = formats[sampleBytes];
  const frameBytes = chunk.readUInt16LE(12);
  if (!sampleFormat || frameBytes !== channels * sampleBytes) {
    throw corrupt(`its frames of ${frameBytes} bytes cannot be read as ${channels} samples of ${bits} bits`);
  }
  return { sampleFormat, sampleBytes, channels, sampleRate };
}

function corrupt(reason: string): StatorError {
  return new StatorError(Code.InvalidArgument, `audio is a corrupt WAV file: ${reason}`, { field: "audio" });
}
