import { describe, expect, it } from "vitest";
import { decodeAudio } from "../../../src/multimodal/ffmpeg/decode-audio.js";
import type { DecodeLimits } from "../../../src/multimodal/media.js";
import { convert } from "../../support/clips.js";
import { lacks } from "../../support/programs.js";
import { LIMITS, NEVER, refused } from "./limits.js";

const decode = (bytes: Uint8Array, limits: Partial<DecodeLimits> = {}) =>
  decodeAudio(bytes, { sampleRate: 16_000 }, { ...LIMITS, ...limits }, NEVER);

/** A second of 440 Hz in stereo at 48 kHz, on the left only. */
function tone(format: string, options: string[] = [], amplitude = 0.8): Buffer {
  const samples = Float32Array.from({ length: 96_000 }, (_, at) =>
    at % 2 ? 0 : amplitude * Math.sin((2 * Math.PI * 440 * at) / 96_000),
  );
  return convert(new Uint8Array(samples.buffer), format, options, ["-f", "f32le", "-ar", "48000", "-ac", "2"]);
}

describe.skipIf(lacks("ffmpeg"))("decodeAudio", () => {
  it.each<[string, string[]]>([
    ["mp3", []],
    ["flac", []],
    ["ogg", []],
    ["m4a", []],
    ["webm", ["-live", "1"]],
    ["wav", ["-c:a", "adpcm_ms"]],
  ])("keeps the pitch and averages the channels of %s that is as long as the limit", async (format, options) => {
    const samples = await decode(tone(format, options), { maxSeconds: 1 });
    expect(samples.length / 16_000).toBeCloseTo(1, 1);
    const halfSecond = samples.subarray(4000, 12_000);
    const cycles = halfSecond.filter((value, at) => value >= 0 && halfSecond[at - 1]! < 0).length;
    expect(Math.abs(cycles - 220)).toBeLessThanOrEqual(1);
    expect(Math.max(...halfSecond)).toBeCloseTo(0.4, 1);
  });

  it("measures a recording whose header understates its duration", async () => {
    const flac = tone("flac");
    const sampleCount = 22;
    expect(flac.readUInt32BE(sampleCount)).toBe(48_000);
    flac.writeUInt32BE(4800, sampleCount);
    await expect(decode(flac, { maxSeconds: 0.5 })).rejects.toMatchObject(refused("limit of 0.5 s"));
  });

  it("refuses noise for a file, and samples that are not numbers", async () => {
    for (const bytes of [Buffer.alloc(5000, "not sound"), tone("wav", ["-c:a", "pcm_f32le"], Number.NaN)]) {
      await expect(decode(bytes)).rejects.toMatchObject(refused("corrupt, holds no audio"));
    }
  });
});
