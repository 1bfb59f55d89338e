import type { StatorError } from "../../common/stator-error.js";
import { type DecodeLimits, refusal } from "../media.js";
import { tooLong, tooManyPixels, undecodable } from "./refusals.js";
import { runFfmpeg } from "./run-ffmpeg.js";

/** The first video stream that is not cover art. */
export const MAIN_VIDEO = "0:V:0";

/** Bounds the work on a file whose timestamps squeeze many frames into little time. */
const MAX_FRAMES_PER_SECOND = 240;
const MAX_FRAMES = 250_000;
const MAX_LINE_BYTES = 256;
const MAX_HEADER_BYTES = 4096;
/** Containers round timestamps, so a clip of exactly the limit may measure a little more. */
const ROUNDING_SECONDS = 0.01;
/** Marks a packet that an edit list hides: it is decoded, but is no frame of the clip. */
const DISCARDED = 0x4;

/** A line of ffmpeg's `framecrc` listing: stream, dts, pts, duration, size, checksum and maybe flags. */
const PACKET = /^0, *(-?\d+), *(-?\d+), *(-?\d+), *\d+, 0x\w+(?:, F=(0x\w+))?/gm;

/**
 * Counts a clip's frames and holds it to the limits, from its packets and without decoding them.
 * The duration in a header would not do: a recorder that streams leaves it out, and anyone can forge it.
 */
export async function surveyVideo(bytes: Uint8Array, limits: DecodeLimits, signal: AbortSignal): Promise<number> {
  const maxFrames = Math.min(Math.ceil(limits.maxSeconds * MAX_FRAMES_PER_SECOND), MAX_FRAMES);
  const tooManyFrames = (): StatorError => refusal(`The video has more than the limit of ${maxFrames} frames.`);
  const output = await runFfmpeg(
    bytes,
    {
      kind: "video",
      limits,
      outputOptions: ["-map", MAIN_VIDEO, "-c", "copy", "-frames:v", `${maxFrames + 1}`, "-f", "framecrc"],
      maxOutputBytes: MAX_HEADER_BYTES + MAX_LINE_BYTES * maxFrames,
      overflow: tooManyFrames,
    },
    signal,
  );
  const { pixels, seconds, packets, frames } = parseListing(output.toString("latin1"));
  if (pixels > limits.maxPixels) throw tooManyPixels(limits);
  if (seconds > limits.maxSeconds + ROUNDING_SECONDS) throw tooLong("video", limits);
  if (packets > maxFrames) throw tooManyFrames();
  if (frames === 0) throw undecodable("video");
  return frames;
}

function parseListing(listing: string): { pixels: number; seconds: number; packets: number; frames: number } {
  const timeBase = /^#tb 0: (\d+)\/(\d+)$/m.exec(listing);
  const size = /^#dimensions 0: (\d+)x(\d+)$/m.exec(listing);
  if (!timeBase || !size) throw undecodable("video");
  let packets = 0;
  let frames = 0;
  let start = Infinity;
  let end = -Infinity;
  for (const [, dts, pts, duration, flags = 0] of listing.matchAll(PACKET)) {
    packets++;
    if (Number(flags) & DISCARDED) continue;
    frames++;
    // An unknown time is written as the lowest 64-bit integer. AVI has only decoding times.
    const time = [pts, dts].map(Number).find(Number.isSafeInteger);
    if (time === undefined) continue;
    start = Math.min(start, time);
    end = Math.max(end, time + Number(duration));
  }
  const seconds = (Math.max(end - start, 0) * Number(timeBase[1])) / Number(timeBase[2]);
  return { pixels: Number(size[1]) * Number(size[2]), seconds, packets, frames };
}
