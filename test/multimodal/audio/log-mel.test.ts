import { describe, expect, it } from "vitest";
import { logMel } from "../../../src/multimodal/audio/log-mel.js";
import { largestError, REFERENCE } from "./support/reference.js";
import { seededSound } from "./support/seeded.js";

describe("logMel", () => {
  it.each(REFERENCE.mel)("matches WhisperFeatureExtractor: $melBins bins, $samples samples", (expected) => {
    expect(largestError(logMel(seededSound(expected.samples), expected.melBins), expected.rows)).toBeLessThan(1e-4);
  });
});
