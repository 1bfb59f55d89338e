import { withDecodeSlot } from "../decode-slot.js";
import type { DecodeLimits, RgbImage } from "../media.js";
import { undecodable } from "./refusals.js";
import { runFfmpeg } from "./run-ffmpeg.js";
import { MAIN_VIDEO, surveyVideo } from "./survey-video.js";

const MAX_PPM_HEADER_BYTES = 32;

/**
 * Cuts a clip's frames into `count` equal runs and takes the middle one of each, or every frame of a shorter clip.
 * They come upright, with square pixels, and shrunk so that no side is longer than `maxEdge`.
 */
export function sampleFrames(
  bytes: Uint8Array,
  { count, maxEdge }: { count: number; maxEdge: number },
  limits: DecodeLimits,
  signal: AbortSignal,
): Promise<RgbImage[]> {
  return withDecodeSlot("video", limits, signal, async (deadline) => {
    const total = await surveyVideo(bytes, limits, deadline);
    const wanted = Math.min(count, total);
    // Restamped at the output's rate of one a second, the chosen frames are neither dropped nor repeated.
    const filters = [selectEvenly(wanted, total), shrinkToFit(maxEdge), "settb=1", "setpts=N"].join(",");
    const output = await runFfmpeg(
      bytes,
      {
        kind: "video",
        limits,
        // Otherwise a change of size in mid-clip, as in a recorded call, restarts the count of frames.
        inputOptions: ["-reinit_filter", "0"],
        outputOptions: [
          ...["-map", MAIN_VIDEO, "-vf", filters, "-r", "1", "-frames:v", `${wanted}`],
          ...["-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe"],
        ],
        maxOutputBytes: wanted * (MAX_PPM_HEADER_BYTES + 3 * maxEdge ** 2),
        overflow: () => undecodable("video"),
      },
      deadline,
    );
    return splitPpm(output);
  });
}

/** Passes frame `n` when the middle of a run lies between it and the next. */
function selectEvenly(wanted: number, total: number): string {
  const middlesBefore = (frame: string): string => `ceil((${frame}*${2 * wanted}-${total})/${2 * total})`;
  return `select='gt(${middlesBefore("(n+1)")},${middlesBefore("n")})'`;
}

function shrinkToFit(maxEdge: number): string {
  const side = (shown: string): string => `'max(1,round(${shown}*min(1,${maxEdge}/max(iw*sar,ih))))'`;
  return `scale=w=${side("iw*sar")}:h=${side("ih")}:flags=bicubic+accurate_rnd+full_chroma_int`;
}

/** PPM is raw RGB behind a header, which tells the size that rotating and scaling arrived at. */
function splitPpm(output: Buffer): RgbImage[] {
  const frames: RgbImage[] = [];
  let at = 0;
  do {
    const header = /^P6\n(\d+) (\d+)\n255\n/.exec(output.toString("latin1", at, at + MAX_PPM_HEADER_BYTES));
    if (!header) throw undecodable("video");
    const width = Number(header[1]);
    const height = Number(header[2]);
    const start = at + header[0].length;
    at = start + 3 * width * height;
    if (at > output.length) throw undecodable("video");
    frames.push({ width, height, data: new Uint8Array(output.subarray(start, at)) });
  } while (at < output.length);
  return frames;
}
