import sharp, { type Sharp } from "sharp";
import { expect, test } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { decodeImage } from "../../../src/multimodal/vision/decode-image.js";
import { drawPattern, LIMITS, largestDifference, patternPng, toSharp } from "./support/pictures.js";

const FORMATS = ["jpeg", "png", "webp", "gif", "tiff", "avif"] as const;
const BRICK = [180, 70, 60];

function plain([r, g, b]: number[], alpha?: number): Sharp {
  return sharp({
    create: { width: 8, height: 6, channels: alpha === undefined ? 3 : 4, background: { r, g, b, alpha } },
  });
}

async function expectColour(file: Buffer, colour: number[], tolerance: number): Promise<void> {
  const { width, height, data } = await decodeImage(file, LIMITS);
  expect([width, height]).toEqual([8, 6]);
  expect(largestDifference(data, Buffer.alloc(3 * 8 * 6, Buffer.from(colour)))).toBeLessThanOrEqual(tolerance);
}

async function expectRefusal(file: Uint8Array, message: string, limits = LIMITS): Promise<void> {
  const refusal = { code: Code.InvalidArgument, message: expect.stringContaining(message) };
  await expect(decodeImage(file, limits)).rejects.toMatchObject(refusal);
}

test.each(FORMATS)("reads %s", async (format) => {
  await expectColour(await plain(BRICK).toFormat(format).toBuffer(), BRICK, 4);
});

test.each<[string, Sharp, number[], number]>([
  ["transparency", plain([0, 0, 0], 0).png(), [255, 255, 255], 0],
  ["half transparency", plain([255, 0, 0], 0.5).png(), [255, 127, 127], 1],
  ["greyscale", plain([90, 90, 90]).toColourspace("b-w").png(), [90, 90, 90], 1],
  ["greyscale with alpha", plain([0, 0, 0], 0.5).toColourspace("b-w").png(), [127, 127, 127], 1],
  ["16 bits", plain(BRICK).toColourspace("rgb16").png(), BRICK, 1],
  ["16 bits with alpha", plain([255, 0, 0], 0.5).toColourspace("rgb16").png(), [255, 127, 127], 1],
  ["16-bit greyscale", plain([90, 90, 90]).toColourspace("grey16").png(), [90, 90, 90], 1],
  ["CMYK with a profile", plain(BRICK).withIccProfile("cmyk").jpeg(), BRICK, 16],
])("turns %s into RGB over white", async (_, image, colour, tolerance) => {
  await expectColour(await image.toBuffer(), colour, tolerance);
});

test("turns a picture upright by its EXIF orientation", async () => {
  const upright = drawPattern(5, 3);
  const sideways = await toSharp(upright).rotate(-90).png().toBuffer();
  const decoded = await decodeImage(await sharp(sideways).withMetadata({ orientation: 6 }).png().toBuffer(), LIMITS);
  expect([decoded.width, decoded.height]).toEqual([5, 3]);
  expect(largestDifference(decoded.data, upright.data)).toBeLessThanOrEqual(1);
});

test.each(["gif", "webp"] as const)("takes the first frame of an animated %s", async (format) => {
  const frames = [await plain(BRICK).png().toBuffer(), await plain([0, 0, 255]).png().toBuffer()];
  const animation = await sharp(frames, { join: { animated: true } })
    .toFormat(format)
    .toBuffer();
  expect((await sharp(animation).metadata()).pages).toBe(2);
  await expectColour(animation, BRICK, 4);
});

test.each(FORMATS)("refuses %s that is cut short", async (format) => {
  const file = await toSharp(drawPattern(48, 48)).toFormat(format).toBuffer();
  await expectRefusal(file.subarray(0, file.length * 0.7), "corrupt or cut short");
});

test.each(["", "hello", '<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"/>', "%PDF-1.7"])(
  "refuses %j by its first bytes",
  async (text) => {
    await expectRefusal(Buffer.from(text), "JPEG, PNG, WebP, GIF, TIFF, AVIF");
  },
);

test("refuses too many pixels from the header alone", async () => {
  const start = (await patternPng(101, 100)).subarray(0, 200);
  await expectRefusal(start, "101 by 100 pixels, but the limit is 10000", { ...LIMITS, maxPixels: 10_000 });
});

test("refuses a sliver", async () => {
  await expectRefusal(await patternPng(1, 201), "at most 200 times the other");
});
