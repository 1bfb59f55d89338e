import sharp, { type Sharp } from "sharp";
import type { DecodeLimits, RgbImage } from "../../../../src/multimodal/media.js";

export const LIMITS: DecodeLimits = { maxPixels: 1_000_000, maxSeconds: 60, timeoutMs: 30_000 };

/** Ramps that wrap, and so have both smooth runs and hard edges. `make_vision_reference.py` has the same formula. */
export function drawPattern(width: number, height: number): RgbImage {
  const data = Uint8Array.from({ length: 3 * width * height }, (_, index) => {
    const [channel, x, y] = [index % 3, Math.floor(index / 3) % width, Math.floor(index / 3 / width)];
    return x * (3 + 4 * channel) + y * (11 - 3 * channel) + Math.floor((x * y) / 7) + 40;
  });
  return { width, height, data };
}

export function toSharp({ width, height, data }: RgbImage): Sharp {
  return sharp(data, { raw: { width, height, channels: 3 } });
}

export function patternPng(width: number, height: number): Promise<Buffer> {
  return toSharp(drawPattern(width, height)).png().toBuffer();
}

/** Infinite if the lengths differ. */
export function largestDifference(actual: ArrayLike<number>, expected: ArrayLike<number>): number {
  if (actual.length !== expected.length) return Number.POSITIVE_INFINITY;
  return Array.from(expected).reduce((largest, value, index) => Math.max(largest, Math.abs(value - actual[index]!)), 0);
}
