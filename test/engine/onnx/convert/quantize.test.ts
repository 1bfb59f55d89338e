import fc from "fast-check";
import { expect, test } from "vitest";
import { chooseScheme, quantize, type Scheme } from "../../../../src/engine/onnx/convert/quantize.js";

const nibble = (bytes: Uint8Array, index: number): number => (bytes[index >> 1]! >> (4 * (index % 2))) & 15;

/** Quantizes, then restores as the specification of `MatMulNBits` has it. */
function roundTrip(values: Float32Array, scheme: Scheme): number[] {
  const { bits, blockSize, columns } = scheme;
  const { codes, scales, zeroPoints } = quantize(values, scheme);
  const nibblesPerRow = 2 * Math.ceil(columns / blockSize / 2);
  return Array.from(values, (_, index) => {
    const scale = scales[Math.floor(index / blockSize)]!;
    if (bits === 8) return (codes[index]! - 128) * scale;
    const zero = nibble(
      zeroPoints,
      Math.floor(index / columns) * nibblesPerRow + Math.floor((index % columns) / blockSize),
    );
    return (nibble(codes, index) - zero) * scale;
  });
}

const squaredError = (values: Float32Array, restored: number[]): number =>
  restored.reduce((sum, value, index) => sum + (value - values[index]!) ** 2, 0);

test.each([chooseScheme(8, 96), chooseScheme(4, 96), chooseScheme(4, 192), chooseScheme(4, 128)])(
  "$bits bits in rows of $columns keep each weight within about a step of its own block",
  (scheme) => {
    const weights = fc.float32Array({ minLength: 384, maxLength: 384, min: -1000, max: 1000, noNaN: true });
    const property = fc.property(weights, (values) => {
      const strays = roundTrip(values, scheme).filter((value, index) => {
        const start = index - (index % scheme.blockSize);
        const peak = Math.max(...values.subarray(start, start + scheme.blockSize).map(Math.abs));
        return !(Math.abs(value - values[index]!) <= (1.5 * peak) / 2 ** (scheme.bits - 1) + 1e-37);
      });
      expect(strays).toEqual([]);
    });
    fc.assert(property);
  },
);

test.each([
  { step: 0.25, zero: 8 },
  { step: 0.25, zero: 0 },
  { step: 3, zero: 13 },
  { step: 0, zero: 0 },
])("a block on 16 levels $step apart, with zero at level $zero, is exact in 4 bits", ({ step, zero }) => {
  const values = Float32Array.from({ length: 64 }, (_, index) => (((index * 5) % 16) - zero) * step);
  expect(squaredError(values, roundTrip(values, chooseScheme(4, 64)))).toBe(0);
});

test("on bell-shaped weights, 4 bits in blocks of 64 come close to Q4_0's rule in blocks of 32", () => {
  const uniform = fc.noBias(fc.integer({ min: -1000, max: 1000 }));
  const draws = fc.sample(fc.tuple(uniform, uniform, uniform, uniform), 64 * 200);
  const values = Float32Array.from(draws, ([a, b, c, d]) => a + b + c + d);
  const byPeak = Array.from(values, (value, index) => {
    const block = values.subarray(index & ~31, (index & ~31) + 32);
    const scale = block.reduce((peak, other) => (Math.abs(other) > Math.abs(peak) ? other : peak)) / -8;
    return Math.min(7, Math.round(value / scale)) * scale;
  });
  expect(squaredError(values, roundTrip(values, chooseScheme(4, 64))) / squaredError(values, byPeak)).toBeLessThan(
    1.05,
  );
});
