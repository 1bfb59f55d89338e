import { execFileSync } from "node:child_process";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import fc from "fast-check";
import { describe, expect, it, onTestFinished } from "vitest";
import { createAudioFrontEnd } from "../../../src/multimodal/audio/audio-front-end.js";
import { readWindows } from "../../../src/multimodal/audio/read-windows.js";
import { lacks } from "../../support/programs.js";
import { seededSound } from "./support/seeded.js";
import { encodeWav, LIMITS } from "./support/wav-writer.js";

const { signal } = new AbortController();
const toFlac = (wav: Buffer) =>
  execFileSync("ffmpeg", ["-loglevel", "error", "-i", "-", "-f", "flac", "-"], { input: wav, maxBuffer: 2 ** 26 });

/** The reference decodes the whole file before it cuts it. */
async function expectSameWindows(file: Buffer) {
  const { pieces } = await createAudioFrontEnd({ kind: "transcriber" }).prepare("audio", file, LIMITS, signal);
  let count = 0;
  for await (const window of readWindows(file, signal)) {
    const { values } = pieces[count++];
    expect(window.length).toBe(values.length);
    expect(window.findIndex((sample, at) => Math.abs(sample - values[at]) > 1e-6)).toBe(-1);
  }
  expect(count).toBe(pieces.length);
}

it("gives the windows of the whole recording, whatever its length", async () => {
  const lengths = fc.oneof(fc.integer({ min: 400, max: 1_200_000 }), fc.constantFrom(480_000, 480_001, 960_000));
  const property = fc.asyncProperty(lengths, (length) => expectSameWindows(encodeWav(seededSound(length))));
  await fc.assert(property, { numRuns: 5, examples: [[480_000], [480_001]] });
});

it("leaves no seam where it resamples in pieces", async () => {
  await expectSameWindows(encodeWav(seededSound(2 * 33 * 11_025), { sampleRate: 11_025, channels: 2, format: "s16" }));
});

it("refuses a WAV file that is too short, or too long, before any window", async () => {
  const first = (file: Buffer) => readWindows(file, signal).next();
  await expect(first(encodeWav([0.5]))).rejects.toThrow("audio must last at least 0.025 seconds");
  const endless = encodeWav([], { format: "u8", sampleRate: 1000, streamedSize: 0 });
  await expect(first(Buffer.concat([endless, Buffer.alloc(14_400_001)]))).rejects.toThrow("at most 14400 seconds");
});

describe.skipIf(lacks("ffmpeg"))("through ffmpeg", () => {
  const wav = encodeWav(seededSound(70 * 16_000), { format: "s16" });

  it("gives the same windows", () => expectSameWindows(toFlac(wav)));

  it("has ended ffmpeg by the time that a reader has left", async () => {
    const flac = toFlac(wav);
    const children = [];
    const onSpawn = (message) => children.push(message.process);
    subscribe("child_process", onSpawn);
    onTestFinished(() => void unsubscribe("child_process", onSpawn));
    for await (const _ of readWindows(flac, signal)) {
      expect(children).toMatchObject([{ exitCode: null, signalCode: null }]);
      break;
    }
    // It may find its pipe closed, and exit, before the signal comes.
    expect(children[0].signalCode ?? children[0].exitCode).not.toBeNull();
  });
});
