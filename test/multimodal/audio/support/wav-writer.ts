import type { SampleFormat } from "../../../../src/multimodal/audio/wav-header.js";
import type { DecodeLimits } from "../../../../src/multimodal/media.js";

export const LIMITS: DecodeLimits = { maxPixels: 0, maxSeconds: 120, timeoutMs: 100_000 };

export interface WavOptions {
  format?: SampleFormat;
  channels?: number;
  sampleRate?: number;
  extensible?: boolean;
  /** The contents of other chunks, written on both sides of the samples. */
  extraChunks?: Uint8Array[];
  /** Written in place of the true sizes, with nothing after the samples. */
  streamedSize?: number | undefined;
}

/** `samples` alternates between the channels. */
export function encodeWav(samples: ArrayLike<number>, options: WavOptions = {}): Buffer {
  const { format = "f32", channels = 1, sampleRate = 16_000, extensible = false, streamedSize } = options;
  const width = Number(format.slice(1)) / 8;
  const tag = format.startsWith("f") ? 3 : 1;
  const header = Buffer.alloc(extensible ? 40 : 16);
  header.writeUInt16LE(extensible ? 0xfffe : tag, 0);
  header.writeUInt16LE(channels, 2);
  header.writeUInt32LE(sampleRate, 4);
  header.writeUInt32LE((sampleRate * channels * width) % 2 ** 32, 8);
  header.writeUInt16LE(channels * width, 12);
  header.writeUInt16LE(8 * width, 14);
  if (extensible) {
    header.writeUInt16LE(22, 16);
    header.writeUInt16LE(8 * width, 18);
    header.write(`0${tag}00000000001000800000aa00389b71`, 24, "hex");
  }

  const data = Buffer.alloc(samples.length * width);
  const fullScale = 2 ** (8 * width - 1);
  for (let index = 0; index < samples.length; index++) {
    const sample = samples[index]!;
    if (format === "f32") data.writeFloatLE(sample, index * width);
    else if (format === "f64") data.writeDoubleLE(sample, index * width);
    else if (format === "u8") data.writeUInt8(Math.round((sample + 1) * fullScale), index);
    else data.writeIntLE(Math.round(sample * fullScale), index * width, width);
  }

  const extras = (options.extraChunks ?? []).map((contents) => chunk("LIST", contents));
  const body = [Buffer.from("WAVE"), ...extras, chunk("fmt ", header), chunk("data", data, streamedSize)];
  return chunk("RIFF", Buffer.concat(streamedSize === undefined ? [...body, ...extras] : body), streamedSize);
}

function chunk(id: string, contents: Uint8Array, streamedSize?: number): Buffer {
  const header = Buffer.alloc(8, id);
  header.writeUInt32LE(streamedSize ?? contents.length, 4);
  return Buffer.concat([header, contents, Buffer.alloc(streamedSize === undefined ? contents.length % 2 : 0)]);
}
