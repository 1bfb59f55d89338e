import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { decodeImage } from "../../../src/multimodal/vision/decode-image.js";
import { LIMITS, largestDifference } from "./support/pictures.js";

const samples = process.env.STATOR_SAMPLE_PICTURES;
if (!samples && process.env.CI)
  throw new Error("STATOR_SAMPLE_PICTURES is not set, and CI must run the tests that need it");
if (!samples)
  process.stderr.write("\nSKIPPING the tests of sample pictures: set STATOR_SAMPLE_PICTURES to their folder\n");

const PICTURES = JSON.parse(readFileSync(new URL("../../fixtures/pictures/pictures.json", import.meta.url), "utf8"));
const fileOf = (name) => Buffer.from(PICTURES.find((picture) => picture.name === name).file, "base64");
const refusal = (message) => ({ code: Code.InvalidArgument, message: expect.stringContaining(message) });

test.each(PICTURES)("sees $name as Pillow does", async ({ name, size, pixels }) => {
  const { width, height, data } = await decodeImage(fileOf(name), LIMITS);
  expect([width, height]).toEqual(size);
  // Decoders may fill in halved colour planes in different ways.
  const tolerance = /HEIF|AVIF/.test(name) ? 16 : 2;
  expect(largestDifference(data, Buffer.from(pixels, "base64"))).toBeLessThanOrEqual(tolerance);
});

// What Pillow reads at (8, 8), (48, 48) and (80, 30).
test.skipIf(!samples).each([
  ["phone-photo.heic", [255, 255, 255, 254, 0, 0, 251, 2, 0]],
  ["odd-scan-header.jpg", [255, 255, 255, 254, 0, 0, 246, 10, 30]],
])("sees %s", async (name, expected) => {
  const { width, height, data } = await decodeImage(readFileSync(join(samples, name)), LIMITS);
  expect([width, height]).toEqual([96, 96]);
  const at = (x, y) => [...data.subarray(3 * (96 * y + x)).subarray(0, 3)];
  expect(largestDifference([...at(8, 8), ...at(48, 48), ...at(80, 30)], expected)).toBeLessThanOrEqual(4);
});

test.each(["RGBA HEIF", "RGB BMP", "RGBA ICO"])("holds %s to the limit of pixels", async (name) => {
  const decoding = decodeImage(fileOf(name), { ...LIMITS, maxPixels: 191 });
  await expect(decoding).rejects.toMatchObject(refusal("16 by 12 pixels, but the limit is 191"));
});

test.each(["RGBA HEIF", "RGB BMP"])("refuses %s that is cut short", async (name) => {
  const file = fileOf(name);
  await expect(decodeImage(file.subarray(0, file.length * 0.8), LIMITS)).rejects.toMatchObject(refusal("cut short"));
});

test("stops ImageMagick at an abort", async () => {
  const reason = new Error("too slow");
  await expect(decodeImage(fileOf("RGBA HEIF"), LIMITS, AbortSignal.abort(reason))).rejects.toBe(reason);
});
