import assert from "node:assert";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { convertCheckpoint } from "../../../src/engine/onnx/convert/convert.js";
import { DecoderSession } from "../../../src/engine/onnx/cpu/decoder-session.js";
import { SequenceKv } from "../../../src/engine/onnx/cpu/sequence-kv.js";
import { sequenceShapeOf } from "../../../src/engine/onnx/kv-shape.js";
import { openSession } from "../../../src/engine/onnx/open-session.js";
import { type Checkpoint, openCheckpoint } from "../../../src/model/checkpoint.js";
import { createAudioFrontEnd } from "../../../src/multimodal/audio/audio-front-end.js";
import { type AudioModel, prepareAudioModel } from "../../../src/multimodal/audio/audio-model.js";
import { AudioPort } from "../../../src/multimodal/audio/audio-ports.js";
import { encodeWindow, openAudioRunner, startDecoding } from "../../../src/multimodal/audio/audio-runner.js";
import type { PieceRunner } from "../../../src/multimodal/media.js";
import { scratchFolder } from "../../common/support/scratch-folder.js";
import { useScratchCache } from "../../engine/onnx/support/tiny-model.js";
import { lacks } from "../../support/programs.js";
import { speak } from "../../support/speech.js";
import { largestError, REFERENCE } from "./support/reference.js";
import { seededLevels, seededSound } from "./support/seeded.js";
import { writeTinyAudioCheckpoint } from "./support/tiny-audio-checkpoint.js";
import { encodeWav, LIMITS } from "./support/wav-writer.js";

const THREADS = { threads: 1, spin: false };
const TOLERANCE = 1e-4;

async function prepareTiny(name: "whisper" | "qwen2-audio"): Promise<{ checkpoint: Checkpoint; model: AudioModel }> {
  useScratchCache();
  const checkpoint = await writeTinyAudioCheckpoint(scratchFolder(), name);
  return { checkpoint, model: structuredClone(await prepareAudioModel(checkpoint, { precision: "f32" })) };
}

function prepareFile(model: AudioModel, bytes: Uint8Array) {
  return createAudioFrontEnd(model).prepare("audio", bytes, LIMITS, new AbortController().signal);
}

describe("a tiny Whisper", () => {
  it.each(REFERENCE.whisper)("matches the states and logits of transformers", async (expected) => {
    const { model } = await prepareTiny("whisper");
    assert(model.kind === "transcriber");
    const encoder = await openSession(model.encoderPath, THREADS);
    onTestFinished(() => encoder.release());
    const decoder = await openSession(model.decoderPath, THREADS);
    onTestFinished(() => decoder.release());

    const window = await encodeWindow(encoder, model, seededSound(expected.samples));
    expect(largestError(window[AudioPort.encoded]!.data as Float32Array, expected.states)).toBeLessThan(TOLERANCE);
    const step = await startDecoding(decoder, model.decoder, window);
    const logits: number[] = [];
    for (const token of expected.tokens) logits.push(...(await step(token)));
    expect(largestError(logits, expected.logits)).toBeLessThan(TOLERANCE);
  });

  it("hears nothing in silence, even with dither or an offset, but does listen to a faint sound", async () => {
    const runner = await openAudioRunner((await prepareTiny("whisper")).model, THREADS);
    onTestFinished(() => runner.close());
    const dither = seededLevels("dither", 8000).map((level) => Math.sign(level) / 2 ** 15);
    for (const values of [new Float32Array(8000), new Float32Array(8000).fill(-1 / 128), dither]) {
      expect(await runner.run({ values })).toEqual({ text: "" });
    }
    const faint = seededSound(8000).map((sample) => sample / 1000);
    expect(await runner.run({ values: faint })).toMatchObject({ text: expect.stringMatching(/^.{1,20}$/) });
  });
});

describe("a tiny Qwen2-Audio", () => {
  it.each(REFERENCE.qwen2Audio)("matches transformers from file to logits, on $samples samples", async (expected) => {
    const { checkpoint, model } = await prepareTiny("qwen2-audio");
    const { pieces, text } = await prepareFile(model, encodeWav(seededSound(expected.samples)));
    expect(text).toBe("<|AUDIO|>".repeat(expected.placeholders));

    const runner = await openAudioRunner(model, THREADS);
    onTestFinished(() => runner.close());
    const result = await runner.run(pieces[0]!);
    assert("embeddings" in result && model.kind === "embedder");
    expect(result.embeddings).toHaveLength(expected.placeholders * model.embeddingSize);
    expect(largestError(result.embeddings, expected.embeddings)).toBeLessThan(TOLERANCE);

    const language = await convertCheckpoint(checkpoint, { precision: "f32" });
    const session = new DecoderSession(language, THREADS);
    onTestFinished(() => session.close());
    const tokens = [...expected.before, ...Array<number>(expected.placeholders).fill(0), ...expected.after];
    const logits = session.forward({
      rows: [{ kv: new SequenceKv(sequenceShapeOf(language.spec)), tokens }],
      wanted: [...tokens.keys()],
      media: [{ index: expected.before.length, embeddings: result.embeddings }],
    });
    expect(
      largestError(
        logits.flatMap((row) => [...row]),
        expected.logits,
      ),
    ).toBeLessThan(TOLERANCE);
  });
});

describe.skipIf(lacks("espeak-ng")).each(["f32", "q8"] as const)("openai/whisper-tiny in %s", (precision) => {
  let model: AudioModel;
  let runner: PieceRunner;
  beforeAll(async () => {
    model = await prepareAudioModel(await openCheckpoint("openai/whisper-tiny", { weights: true }), { precision });
    runner = await openAudioRunner(model, THREADS);
  });
  afterAll(() => runner?.close());

  it.each(REFERENCE.speech)("hears $spoken as transformers does", async ({ voice, spoken, heard }) => {
    const { pieces } = await prepareFile(model, speak(spoken, voice));
    expect(await runner.run(pieces[0]!)).toMatchObject({ text: heard, language: voice.slice(0, 2) });
  });
});
