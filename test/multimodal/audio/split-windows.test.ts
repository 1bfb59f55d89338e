import { describe, expect, it } from "vitest";
import { SAMPLE_RATE, WINDOW_SAMPLES } from "../../../src/multimodal/audio/log-mel.js";
import { splitWindows } from "../../../src/multimodal/audio/split-windows.js";

function lengths(samples: Float32Array): number[] {
  return [...splitWindows(samples)].map(({ length }) => length / SAMPLE_RATE);
}

describe("splitWindows", () => {
  it("leaves a full window whole", () => {
    expect(lengths(new Float32Array(WINDOW_SAMPLES))).toEqual([30]);
  });

  it("cuts in the middle of pauses, and not at a briefer gap", () => {
    const samples = new Float32Array(60 * SAMPLE_RATE).fill(0.5);
    const silence = (centre: number, reach: number) =>
      samples.fill(0, centre * SAMPLE_RATE - reach, centre * SAMPLE_RATE + reach);
    silence(27, 1600);
    silence(29, 400);
    silence(53, 1600);
    expect(lengths(samples)).toEqual([27, 26, 7]);
  });

  it("cuts late where there is no pause", () => {
    expect(lengths(new Float32Array(31 * SAMPLE_RATE).fill(0.5))).toEqual([29.9, 1.1]);
  });
});
