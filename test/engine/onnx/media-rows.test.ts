import { expect, test } from "vitest";
import type { Chunk } from "../../../src/engine/model-runner.js";
import { mediaRowsOf } from "../../../src/engine/onnx/media-rows.js";

const SPAN = { offset: 2, length: 3, hash: 0n, embeddings: Float32Array.of(20, 21, 30, 31, 40, 41) };

function chunk(position: number, length: number, media?: Chunk["media"]): Chunk {
  return { sequence: 0, position, tokens: Array(length).fill(0), slots: [], media, sampling: undefined };
}

test("gives only what each chunk covers, at its place in the batch", () => {
  const batch = [chunk(3, 1), chunk(1, 1, [SPAN]), chunk(4, 1, [SPAN]), chunk(5, 1, [SPAN])];
  expect(mediaRowsOf(batch, 2)).toEqual([{ index: 2, embeddings: Float32Array.of(40, 41) }]);
  expect(mediaRowsOf([chunk(1, 3, [SPAN])], 2)).toEqual([{ index: 1, embeddings: Float32Array.of(20, 21, 30, 31) }]);
});

test("refuses embeddings of another model's width", () => {
  expect(() => mediaRowsOf([chunk(0, 8, [SPAN])], 3)).toThrow("needs 9 values, got 6");
});
