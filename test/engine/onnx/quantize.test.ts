import fc from "fast-check";
import { expect, test } from "vitest";
import { type QuantizedBits, quantize } from "../../../src/engine/onnx/quantize.js";

const weights = fc.float32Array({ minLength: 64, maxLength: 64, min: -1000, max: 1000, noNaN: true });
const evenWeights = fc.array(fc.noBias(fc.integer({ min: -1000, max: 1000 })), { minLength: 32, maxLength: 32 });

/** As the specification of `MatMulNBits` has it. */
function roundTrip(values: Float32Array, bits: QuantizedBits): number[] {
  const { codes, scales } = quantize(values, bits);
  return Array.from(values, (_, index) => {
    const code = bits === 8 ? codes[index]! : (codes[index >> 1]! >> (4 * (index % 2))) & 15;
    return (code - 2 ** (bits - 1)) * scales[index >> 5]!;
  });
}

const squaredError = (values: Float32Array, restored: number[]): number =>
  restored.reduce((sum, value, index) => sum + (value - values[index]!) ** 2, 0);

test.each([4, 8] as const)("%d bits keep each weight within about a step of its own block", (bits) => {
  fc.assert(
    fc.property(weights, (values) => {
      for (const [index, value] of roundTrip(values, bits).entries()) {
        const peak = Math.max(...values.subarray(index & 32, (index & 32) + 32).map(Math.abs));
        expect(Math.abs(value - values[index]!)).toBeLessThanOrEqual((1.5 * peak) / 2 ** (bits - 1) + 1e-37);
      }
    }),
  );
});

test.each([0.25, -0.25, 0])("a block that lies on the 4-bit levels, %d apart, is exact", (step) => {
  const values = Float32Array.from({ length: 32 }, (_, index) => (((index * 5) % 16) - 8) * step);
  expect(squaredError(values, roundTrip(values, 4))).toBe(0);
});

test("4 bits are never worse than putting the largest weight at level -8, and better overall", () => {
  let [ours, plain] = [0, 0];
  for (const integers of fc.sample(evenWeights, 300)) {
    const values = Float32Array.from(integers);
    const scale = values.reduce((peak, value) => (Math.abs(value) > Math.abs(peak) ? value : peak)) / -8;
    const rounded = integers.map((value) => Math.min(7, Math.round(value / scale)) * scale);
    const [ourError, plainError] = [squaredError(values, roundTrip(values, 4)), squaredError(values, rounded)];
    expect(ourError).toBeLessThanOrEqual(plainError * 1.0001);
    ours += ourError;
    plain += plainError;
  }
  expect(ours / plain).toBeLessThan(0.95);
});
