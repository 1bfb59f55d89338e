import { describe, expect, test } from "vitest";
import { openCheckpoint } from "../../src/model/checkpoint.js";
import { compareWithReference, openEmbedder } from "./reference.js";

describe.each([
  "sentence-transformers/all-MiniLM-L6-v2",
  "sentence-transformers/all-mpnet-base-v2",
  "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
  "intfloat/e5-small-v2",
  "cross-encoder/ms-marco-MiniLM-L6-v2",
])("%s", (model) => {
  test("matches sentence-transformers in f32", async () => {
    const embedder = await openEmbedder(await openCheckpoint(model, { weights: true }));
    expect((await compareWithReference(embedder, model)).largestError).toBeLessThan(1e-4);
  });

  test("stays close to it in q8", async () => {
    const embedder = await openEmbedder(await openCheckpoint(model, { weights: true }), { precision: "q8" });
    expect((await compareWithReference(embedder, model)).leastCosine).toBeGreaterThan(0.995);
  });
});
