import { describe, expect, it, onTestFinished, vi } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { createAudioFrontEnd } from "../../../src/multimodal/audio/audio-front-end.js";
import type { AudioModel } from "../../../src/multimodal/audio/audio-model.js";
import { convert } from "../../support/clips.js";
import { lacks } from "../../support/programs.js";
import { seededSound } from "./support/seeded.js";
import { encodeWav, LIMITS } from "./support/wav-writer.js";

const { signal } = new AbortController();

function prepare(bytes: Uint8Array, kind: AudioModel["kind"] = "embedder") {
  return createAudioFrontEnd({ kind }).prepare("audio", bytes, LIMITS, signal);
}

describe("the audio front end", () => {
  it("gives a long recording as windows that own their memory, with a placeholder for each row", async () => {
    const samples = new Float32Array(40 * 16_000).fill(0.5).fill(0, 28 * 16_000 - 1600, 28 * 16_000 + 1600);
    const { pieces, text } = await prepare(encodeWav(samples));
    expect(pieces.map(({ values }) => values.buffer.byteLength / 4 / 16_000)).toEqual([28, 12]);
    expect(text).toBe("<|AUDIO|>".repeat(40 * 25));
  });

  it("puts nothing in the prompt for a transcriber", async () => {
    expect(createAudioFrontEnd({ kind: "transcriber" }).placeholder).toBe("");
    expect((await prepare(encodeWav(seededSound(8000)), "transcriber")).text).toBe("");
  });

  it("resamples WAV without ffmpeg", async () => {
    vi.stubEnv("PATH", "");
    onTestFinished(() => void vi.unstubAllEnvs());
    const { pieces } = await prepare(encodeWav(seededSound(44_100), { sampleRate: 44_100, channels: 2 }));
    expect(pieces[0]!.values).toHaveLength(8000);
  });

  it("gives the shortest recording a row", async () => {
    expect((await prepare(encodeWav(seededSound(400)))).text).toBe("<|AUDIO|>");
  });

  it.each([
    ["audio is an empty file", Buffer.alloc(0)],
    ["audio must last at least 0.025 seconds, got 0", encodeWav([])],
    ["audio must last at least 0.025 seconds, got 0.02", encodeWav(seededSound(320))],
  ])("refuses with: %s", async (message, bytes) => {
    await expect(prepare(bytes)).rejects.toMatchObject({ code: Code.InvalidArgument, message });
  });

  it("refuses other kinds of media", async () => {
    const prepared = createAudioFrontEnd({ kind: "embedder" }).prepare("image", Buffer.alloc(1), LIMITS, signal);
    await expect(prepared).rejects.toThrow('media must be audio for this model, got "image"');
  });
});

describe.skipIf(lacks("ffmpeg"))("the audio front end, on what ffmpeg writes", () => {
  it.each([
    ["flac", "flac"],
    ["wav", "pcm_mulaw"],
    ["wav", "pcm_s24le"],
  ])("reads %s holding %s", async (format, codec) => {
    const samples = seededSound(8000);
    const { pieces } = await prepare(convert(encodeWav(samples), format, ["-c:a", codec]));
    const errors = samples.map((sample, index) => Math.abs(sample - pieces[0]!.values[index]!));
    expect(Math.max(...errors)).toBeLessThan(0.02);
  });
});
