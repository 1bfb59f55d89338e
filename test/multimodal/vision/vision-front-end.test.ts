import { expect, test, vi } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { createVisionFrontEnd } from "../../../src/multimodal/vision/vision-front-end.js";
import { clipOfColours } from "../../support/clips.js";
import { findProgram } from "../../support/programs.js";
import { LIMITS, largestDifference, patternPng } from "./support/pictures.js";
import { prepareTinyVision, VISION_REFERENCE } from "./support/tiny-vision.js";

const { signal } = new AbortController();

test.each(VISION_REFERENCE.cases)("$model gives the tiles and text of its processor", async ({ model, pictures }) => {
  const vision = await prepareTinyVision(model);
  const { framing } = vision.preprocessing;
  const imageEdge = framing.type === "grid" ? framing.longestEdge : undefined;
  const frontEnd = createVisionFrontEnd(vision, { imageEdge, videoFrames: 1 });
  for (const { width, height, text, sums, samples } of pictures) {
    const prepared = await frontEnd.prepare("image", await patternPng(width, height), LIMITS, signal);
    const tiles = prepared.pieces.map(({ values }) => [...values]);
    const sampled = tiles.flat().filter((_, index) => index % VISION_REFERENCE.pixelStride === 0);
    expect(prepared.text).toBe(text);
    expect(largestDifference(sampled, samples)).toBeLessThan(1e-5);
    // One level of one pixel is 0.008 or more.
    expect(
      largestDifference(
        tiles.map((tile) => tile.reduce((sum, value) => sum + value)),
        sums,
      ),
    ).toBeLessThan(0.002);
  }
});

test("by default a picture gets the fewest tiles that hold it, up to the model's own edge", async () => {
  const frontEnd = createVisionFrontEnd(await prepareTinyVision("idefics3"), { videoFrames: 1 });
  const tilesFor = async (width: number, height: number): Promise<number> =>
    (await frontEnd.prepare("image", await patternPng(width, height), LIMITS, signal)).pieces.length;
  expect([await tilesFor(1, 1), await tilesFor(32, 32), await tilesFor(33, 33)]).toEqual([1, 1, 2 * 2 + 1]);
  expect([await tilesFor(200, 200), await tilesFor(200, 1)]).toEqual([3 * 3 + 1, 3 + 1]);
});

test.skipIf(!findProgram("ffmpeg"))("each sampled frame of a clip is one tile, in order", async () => {
  const frontEnd = createVisionFrontEnd(await prepareTinyVision("idefics3"), { videoFrames: 2 });
  const [red, blue] = [
    [255, 0, 0],
    [0, 0, 255],
  ] as const;
  const clip = clipOfColours([red, red, blue, blue], { width: 128, height: 96 });
  const { pieces, text } = await frontEnd.prepare("video", clip, LIMITS, signal);
  const colours = pieces.map(({ values }) => [0, 1, 2].map((channel) => Math.round(values[channel * 32 * 32]!)));
  expect(colours).toEqual([
    [1, -1, -1],
    [-1, -1, 1],
  ]);
  expect(text).toBe((await frontEnd.prepare("image", await patternPng(32, 32), LIMITS, signal)).text.repeat(2));
});

test("stops at the time limit, and when the caller does", async () => {
  const frontEnd = createVisionFrontEnd(await prepareTinyVision("llava-clip"), { videoFrames: 1 });
  const picture = await patternPng(600, 600);
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  const late = frontEnd.prepare("image", picture, { ...LIMITS, timeoutMs: 1 }, signal).catch((error) => error);
  await vi.advanceTimersByTimeAsync(1);
  vi.useRealTimers();
  expect(await late).toMatchObject({
    code: Code.InvalidArgument,
    message: expect.stringContaining("longer than the limit of 0.001 s"),
  });
  const caller = new AbortController();
  const preparing = frontEnd.prepare("image", picture, LIMITS, caller.signal);
  caller.abort(new Error("gone"));
  await expect(preparing).rejects.toThrow("gone");
});

test("refuses options and media that the model cannot take", async () => {
  const [idefics3, llava] = [await prepareTinyVision("idefics3"), await prepareTinyVision("llava-clip")];
  expect(() => createVisionFrontEnd(idefics3, { imageEdge: 193, videoFrames: 1 })).toThrow("from 1 to 192, got 193");
  expect(() => createVisionFrontEnd(llava, { imageEdge: 32, videoFrames: 1 })).toThrow("imageEdge must be absent");
  expect(() => createVisionFrontEnd(llava, { videoFrames: 0 })).toThrow("videoFrames must be an integer from 1 to 256");
  const preparing = createVisionFrontEnd(llava, { videoFrames: 1 }).prepare("audio", new Uint8Array(), LIMITS, signal);
  await expect(preparing).rejects.toThrow("must be image or video");
});
