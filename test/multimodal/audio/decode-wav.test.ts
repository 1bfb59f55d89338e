import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { decodeWav } from "../../../src/multimodal/audio/decode-wav.js";
import { readWavHeader } from "../../../src/multimodal/audio/wav-header.js";
import type { DecodeLimits } from "../../../src/multimodal/media.js";
import { encodeWav, LIMITS } from "./support/wav-writer.js";

const FORMAT_TAG_OFFSET = 20;

async function decode(bytes: Uint8Array, limits: Partial<DecodeLimits> = {}, signal = new AbortController().signal) {
  const wav = readWavHeader(bytes);
  return wav && decodeWav(wav, 16_000, { ...LIMITS, ...limits }, signal);
}

const wavOptions = fc.record({
  format: fc.constantFrom("u8", "s16", "s24", "s32", "f32", "f64"),
  channels: fc.integer({ min: 1, max: 8 }),
  extensible: fc.boolean(),
  extraChunks: fc.array(fc.uint8Array({ maxLength: 9 }), { maxLength: 3 }),
  streamedSize: fc.constantFrom(undefined, 0, 0xffffffff),
});
/** Exact in every format. */
const samples = fc.array(
  fc.integer({ min: -128, max: 127 }).map((level) => level / 128),
  { minLength: 8, maxLength: 64 },
);

describe("decoding WAV", () => {
  it("gives the mean of the channels, whatever the layout", async () => {
    await fc.assert(
      fc.asyncProperty(samples, wavOptions, async (values, options) => {
        const { channels } = options;
        const means = Float32Array.from({ length: Math.floor(values.length / channels) }, (_, frame) => {
          return values.slice(frame * channels, (frame + 1) * channels).reduce((sum, value) => sum + value) / channels;
        });
        // At an odd offset in its buffer, as a file cut from a message may be.
        const bytes = Buffer.concat([Buffer.alloc(1), encodeWav(values, options)]).subarray(1);
        expect(await decode(bytes)).toEqual(means);
      }),
      { numRuns: 300 },
    );
  });

  it("gives bounded, finite samples or a refusal for any damage", async () => {
    const edits = fc.array(fc.tuple(fc.nat(90), fc.oneof(fc.nat(255), fc.constantFrom(0, 255))), { maxLength: 6 });
    await fc.assert(
      fc.asyncProperty(samples, wavOptions, edits, fc.option(fc.nat(120)), async (values, options, changes, cut) => {
        const bytes = encodeWav(values, options);
        for (const [offset, byte] of changes) bytes[offset] = byte;
        await decode(bytes.subarray(0, cut ?? undefined), { maxSeconds: 0.01 }).then(
          (decoded = new Float32Array()) => expect(decoded.length <= 160 && decoded.every(Number.isFinite)).toBe(true),
          (error) => expect(error).toMatchObject({ name: "StatorError", code: Code.InvalidArgument, field: "audio" }),
        );
      }),
      { numRuns: 2000 },
    );
  });

  it.each(["s16", "s24", "s32"] as const)("keeps the lowest bit of %s", async (format) => {
    const step = 2 ** (1 - Number(format.slice(1)));
    expect(await decode(encodeWav([step, -step], { format }))).toEqual(Float32Array.of(step, -step));
  });

  it("clips floats that are past full scale", async () => {
    expect(await decode(encodeWav([1e300, -2], { format: "f64" }))).toEqual(Float32Array.of(1, -1));
  });

  it("leaves other codecs and other formats alone", () => {
    const muLaw = encodeWav([0, 0], { format: "u8" });
    muLaw.writeUInt16LE(7, FORMAT_TAG_OFFSET);
    expect(readWavHeader(muLaw)).toBeUndefined();
    expect(readWavHeader(Buffer.from("OggS"))).toBeUndefined();
  });

  it.each([
    ["only finite samples, got NaN", encodeWav([0, Number.NaN])],
    ["1 to 256 channels, got 0", encodeWav([0], { channels: 0 })],
    ["sample rate from 1000 to 768000 Hz, got 1", encodeWav([0], { sampleRate: 1 })],
    ["ends before its data chunk", encodeWav([0]).subarray(0, 40)],
    ["no data in its first 1024 chunks", encodeWav([0], { extraChunks: Array(1024).fill(Buffer.alloc(0)) })],
  ])("refuses with: %s", async (message, bytes) => {
    await expect(decode(bytes)).rejects.toThrow(message);
  });

  it("checks the duration before it reads a sample", async () => {
    const bytes = encodeWav(new Float32Array(2500).fill(Number.NaN), { sampleRate: 1000 });
    await expect(decode(bytes, { maxSeconds: 2 })).rejects.toThrow("audio must last at most 2 seconds, got 2.5");
  });

  it("stops at the time limit, and when its caller gives up", async () => {
    const bytes = encodeWav(new Float32Array(100_000), { sampleRate: 1000 });
    await expect(decode(bytes, { timeoutMs: 0 })).rejects.toThrow("longer than the limit of 0 s");
    const caller = new AbortController();
    setImmediate(() => caller.abort(new Error("gone")));
    await expect(decode(bytes, {}, caller.signal)).rejects.toThrow("gone");
  });
});
