import { describe, expect, it } from "vitest";
import { resample } from "../../../src/multimodal/audio/resample.js";

const { signal } = new AbortController();

/** A fifth of a second. */
function tone(hertz: number, rate: number): Float32Array {
  return Float32Array.from({ length: Math.floor(rate / 5) }, (_, index) =>
    Math.sin((2 * Math.PI * hertz * index) / rate),
  );
}

/** Away from the ends, where the tone starts and stops abruptly. */
function peak(samples: Float32Array): number {
  return Math.max(...samples.subarray(200, -200).map(Math.abs));
}

describe("resample", () => {
  it.each([
    [8000, 3300],
    [11_025, 440],
    [22_050, 6700],
    [44_101, 3000],
    [192_000, 6700],
  ])("from %i Hz keeps a tone of %i Hz", async (rate, hertz) => {
    const output = await resample(tone(hertz, rate), rate, 16_000, signal);
    const expected = tone(hertz, 16_000);
    expect(output).toHaveLength(expected.length);
    expect(peak(output.map((value, index) => value - expected[index]!))).toBeLessThan(1e-3);
  });

  it.each([8100, 12_000, 20_000])("removes a tone of %i Hz, which would fold back", async (hertz) => {
    expect(peak(await resample(tone(hertz, 48_000), 48_000, 16_000, signal))).toBeLessThan(1e-3);
  });

  it("lets the event loop turn as it works", async () => {
    let turns = 0;
    const count = (): void => {
      turns++;
      next = setImmediate(count);
    };
    let next = setImmediate(count);
    await resample(new Float32Array(48_000), 48_000, 16_000, signal);
    clearImmediate(next);
    expect(turns).toBeGreaterThan(10);
  });
});
