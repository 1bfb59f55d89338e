import { describe, expect, test } from "vitest";
import { convertTiny, largestError, TINY_REFERENCE, tinyLogits } from "../support/tiny-model.js";

const WHOLE_PROMPT = TINY_REFERENCE.tokens.length;

describe.each(TINY_REFERENCE.cases.map(({ model }) => model))("%s", (model) => {
  test.each([
    { dtype: "BF16", shards: 1, chunkSize: WHOLE_PROMPT },
    { dtype: "F16", shards: 3, chunkSize: 7 },
    { dtype: "F32", shards: 2, chunkSize: 1 },
  ] as const)("matches transformers from $dtype in $shards files, $chunkSize tokens a pass", async (options) => {
    const logits = await tinyLogits(await convertTiny({ model, ...options }), options.chunkSize);
    expect(largestError(logits, model)).toBeLessThan(1e-4);
  });

  // The logits have a standard deviation near 1.2, so a wrongly packed matrix is off by 4 or more.
  test.each([
    { precision: "q8", tolerance: 0.2 },
    { precision: "q4", tolerance: 1.5 },
  ] as const)("stays near it in $precision", async ({ precision, tolerance }) => {
    const logits = await tinyLogits(await convertTiny({ model }, precision), 7);
    expect(largestError(logits, model)).toBeLessThan(tolerance);
  });
});
