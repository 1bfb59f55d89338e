import { describe, expect, onTestFinished, test, vi } from "vitest";
import { convertCheckpoint, type Precision } from "../../../src/engine/onnx/convert/convert.js";
import { DecoderSession } from "../../../src/engine/onnx/cpu/decoder-session.js";
import { OnnxRunner } from "../../../src/engine/onnx/cpu/onnx-runner.js";
import type { MediaSpan } from "../../../src/kv/media-span.js";
import type { Checkpoint } from "../../../src/model/checkpoint.js";
import { createVisionFrontEnd } from "../../../src/multimodal/vision/vision-front-end.js";
import { prepareVisionModel } from "../../../src/multimodal/vision/vision-model.js";
import { openVisionRunner } from "../../../src/multimodal/vision/vision-runner.js";
import type { SamplingSettings } from "../../../src/request/sampling-rules.js";
import { LIMITS, largestDifference, patternPng } from "./support/pictures.js";
import { VISION_REFERENCE, type VisionCase, writeTinyVision } from "./support/tiny-vision.js";

const THREADS = { threads: 1, spin: false };
const GREEDY: SamplingSettings = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n };
const PLACEHOLDER_ID = 1;

/** The embeddings of each tile of the reference's first picture. */
async function encode(checkpoint: Checkpoint, reference: VisionCase, precision: Precision): Promise<Float32Array[]> {
  const model = structuredClone(await prepareVisionModel(checkpoint, { precision }));
  const runner = await openVisionRunner(model, THREADS);
  onTestFinished(() => runner.close());
  const { width, height } = reference.pictures[0]!;
  const frontEnd = createVisionFrontEnd(model, { videoFrames: 1 });
  const { pieces } = await frontEnd.prepare(
    "image",
    await patternPng(width, height),
    LIMITS,
    new AbortController().signal,
  );
  const tiles: Float32Array[] = [];
  for (const piece of pieces) tiles.push(((await runner.run(piece)) as { embeddings: Float32Array }).embeddings);
  return tiles;
}

function embeddingError(tiles: Float32Array[], { embeddings }: VisionCase): number {
  const values = tiles.flatMap((tile) => [...tile]);
  return largestDifference(
    values.filter((_, index) => index % VISION_REFERENCE.embeddingStride === 0),
    embeddings,
  );
}

/** The logits after the prompt, for each of two sequences that share every step, `chunkSize` tokens at a time. */
async function logitsOf(
  checkpoint: Checkpoint,
  tokens: number[],
  tiles: Float32Array[],
  chunkSize: number,
): Promise<Float32Array[]> {
  const model = await convertCheckpoint(checkpoint, { precision: "f32" });
  const { hiddenSize, vocabSize } = model.architecture;
  let end = 0;
  const media = tiles.map((embeddings): MediaSpan => {
    const span = {
      offset: tokens.indexOf(PLACEHOLDER_ID, end),
      length: embeddings.length / hiddenSize,
      hash: 0n,
      embeddings,
    };
    end = span.offset + span.length;
    return span;
  });
  const cache = { blockSize: 64, blockCount: 4 };
  const runner = new OnnxRunner({
    ...THREADS,
    model,
    cache,
    maxSequences: 2,
    sampledVocabSize: vocabSize,
  });
  onTestFinished(() => runner.close());

  const logits: Float32Array[] = [];
  const { forward } = DecoderSession.prototype;
  const spy = vi.spyOn(DecoderSession.prototype, "forward").mockImplementation(function (this: DecoderSession, pass) {
    const rows = forward.call(this, pass);
    logits.push(...rows.map((row) => row.slice()));
    return rows;
  });
  onTestFinished(() => spy.mockRestore());
  for (let position = 0; position < tokens.length; position += chunkSize) {
    const sampling = position + chunkSize >= tokens.length ? GREEDY : undefined;
    const chunk = { position, tokens: tokens.slice(position, position + chunkSize), media, sampling };
    await runner.step([0, 1].map((sequence) => ({ ...chunk, sequence, slots: [sequence] })));
  }
  return logits;
}

describe.each(VISION_REFERENCE.cases)("$model", (reference) => {
  test.each([
    { legacy: false, chunkSize: 64 },
    { legacy: true, chunkSize: 3 },
    { legacy: false, chunkSize: 1 },
  ])("matches the embeddings and logits of transformers: %j", async ({ legacy, chunkSize }) => {
    const checkpoint = await writeTinyVision(reference.model, { legacy });
    const tiles = await encode(checkpoint, reference, "f32");
    expect(embeddingError(tiles, reference)).toBeLessThan(1e-4);
    const logits = await logitsOf(checkpoint, reference.tokens, tiles, chunkSize);
    expect(logits).toHaveLength(2);
    for (const row of logits) expect(largestDifference(row, reference.logits)).toBeLessThan(1e-4);
  });

  test("stays near them in q8, where some rows are not whole blocks", async () => {
    const error = embeddingError(await encode(await writeTinyVision(reference.model), reference, "q8"), reference);
    expect(error).toBeGreaterThan(1e-4);
    expect(error).toBeLessThan(0.03 * Math.max(...reference.embeddings.map(Math.abs)));
  });
});
