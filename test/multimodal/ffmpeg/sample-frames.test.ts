import { describe, expect, it } from "vitest";
import { sampleFrames } from "../../../src/multimodal/ffmpeg/sample-frames.js";
import type { DecodeLimits, RgbImage } from "../../../src/multimodal/media.js";
import { type ClipOptions, type Colour, clipOfColours, clipOfFrames, convert } from "../../support/clips.js";
import { lacks } from "../../support/programs.js";
import { LIMITS, NEVER, refused } from "./limits.js";

/** Four seconds in which each frame's brightness tells its number. */
const RAMP = Array.from({ length: 16 }, (_, frame): Colour => [16 * frame, 16 * frame, 16 * frame]);
const numbers = (frames: RgbImage[]) => frames.map(({ data }) => Math.round(data[0]! / 16));

const sample = (bytes: Uint8Array, limits: Partial<DecodeLimits> = {}, count = 4) =>
  sampleFrames(bytes, { count, maxEdge: 32 }, { ...LIMITS, ...limits }, NEVER);

/** Noise does not compress, which makes a file too long for ffmpeg to seek within its read buffer. */
const NOISY = ["-vf", "pad=320:240,noise=alls=3:allf=t", "-qp", "1", "-preset", "ultrafast"];

describe.skipIf(lacks("ffmpeg"))("sampleFrames", () => {
  it.each<[string, ClipOptions]>([
    ["WebM with no duration", { format: "webm", options: ["-live", "1"] }],
    ["MOV", { format: "mov" }],
    ["MKV", { format: "mkv" }],
    ["AVI", { format: "avi", options: ["-bf", "2"] }],
    ["GIF", { format: "gif" }],
  ])("spaces frames evenly in %s", async (_, clip) => {
    const frames = await sample(clipOfColours(RAMP, clip));
    expect(numbers(frames)).toEqual([2, 6, 10, 14]);
    expect(frames.map(({ width, height, data }) => [width, height, data.length])).toEqual(
      Array(4).fill([32, 24, 2304]),
    );
  });

  it("reads a long MP4 whose index is at the end", async () => {
    const clip = clipOfColours(RAMP, { options: NOISY });
    expect(clip.lastIndexOf("moov")).toBeGreaterThan(200_000);
    expect(numbers(await sample(clip))).toEqual([2, 6, 10, 14]);
  });

  it("gives each frame once when there are too few, and never enlarges", async () => {
    const frames = await sample(clipOfColours(RAMP.slice(1, 4), { width: 16, height: 8 }), {}, 8);
    expect(numbers(frames)).toEqual([1, 2, 3]);
    expect(frames[0]).toMatchObject({ width: 16, height: 8 });
  });

  it("leaves out the frames that an edit list hides", async () => {
    const trimmed = clipOfColours(RAMP, { options: ["-output_ts_offset", "-2"] });
    expect(numbers(await sample(trimmed))).toEqual([9, 11, 13, 15]);
  });

  it("turns a phone's clip upright", async () => {
    const data = Buffer.alloc(3 * 64 * 32).fill(Buffer.from([255, 0, 0]), 0, 3 * 64 * 16);
    const clip = clipOfFrames([{ width: 64, height: 32, data }]);
    // The track's matrix for a quarter turn clockwise, which takes the red top half to the right.
    const matrix = clip.indexOf("tkhd") + 44;
    for (const [cell, value] of [0, 1, 0, -1, 0].entries()) clip.writeInt32BE(value << 16, matrix + 4 * cell);
    const [frame] = await sample(clip);
    expect(frame).toMatchObject({ width: 16, height: 32 });
    expect(frame!.data[0]).toBeLessThan(10);
    expect([...frame!.data.subarray(45, 48)].map((value) => Math.round(value / 255))).toEqual([1, 0, 0]);
  });

  it("keeps the shown shape of a clip whose pixels are not square", async () => {
    const [frame] = await sample(clipOfColours(RAMP, { options: ["-vf", "setsar=3/2"] }));
    expect(frame).toMatchObject({ width: 32, height: 16 });
  });

  it("admits a clip at exactly the limits, and none past them", async () => {
    const clip = clipOfColours(RAMP, { width: 70, height: 50 });
    expect(await sample(clip, { maxPixels: 3500, maxSeconds: 4 })).toHaveLength(4);
    await expect(sample(clip, { maxPixels: 3499 })).rejects.toMatchObject(refused("3499 pixels"));
    await expect(sample(clip, { maxSeconds: 3.9 })).rejects.toMatchObject(refused("limit of 3.9 s"));
  });

  it("measures a clip whose header understates its duration", async () => {
    const clip = clipOfColours(RAMP, { format: "mkv" });
    const durationElement = Buffer.from([0x44, 0x89, 0x88]);
    const milliseconds = clip.indexOf(durationElement) + durationElement.length;
    expect(clip.readDoubleBE(milliseconds)).toBe(4000);
    clip.writeDoubleBE(500, milliseconds);
    await expect(sample(clip, { maxSeconds: 2 })).rejects.toMatchObject(refused("limit of 2 s"));
  });

  it("refuses too many frames in too little time", async () => {
    const clip = clipOfColours(RAMP, { framesPerSecond: 1000 });
    await expect(sample(clip, { maxSeconds: 0.05 })).rejects.toMatchObject(refused("12 frames"));
  });

  it("follows a change of size in mid-clip, but not past the pixel limit", async () => {
    const raw = { format: "h264", options: ["-bf", "0"] };
    const small = clipOfColours(RAMP.slice(0, 8), raw);
    const large = clipOfColours(RAMP.slice(8), { ...raw, width: 640, height: 480 });
    const clip = convert(Buffer.concat([small, large]), "avi", ["-c", "copy"], ["-f", "h264"]);
    expect(numbers(await sample(clip))).toEqual([2, 6, 10, 14]);
    await expect(sample(clip, { maxPixels: 10_000 })).rejects.toMatchObject(refused("10000 pixels"));
  });

  it("refuses what is empty, cut short or only sound", async () => {
    const sound = convert(Buffer.alloc(8000), "m4a", [], ["-f", "s16le"]);
    for (const bytes of [Buffer.alloc(0), clipOfColours(RAMP).subarray(0, 500), sound]) {
      await expect(sample(bytes)).rejects.toMatchObject(refused("corrupt, holds no video"));
    }
  });
});
