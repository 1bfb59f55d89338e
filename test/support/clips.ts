import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { RgbImage } from "../../src/multimodal/media.js";
import { findProgram } from "./programs.js";

export type Colour = readonly [red: number, green: number, blue: number];

export interface ClipOptions {
  /** The file extension, which picks the container and its usual codec. An MP4 has its index at the end. */
  format?: string;
  framesPerSecond?: number;
  /** More output options for ffmpeg. */
  options?: readonly string[];
}

/** A clip of `frames`, which all have one size. Most codecs need its sides to be even. */
export function clipOfFrames(frames: readonly RgbImage[], clip: ClipOptions = {}): Buffer {
  const { format = "mp4", framesPerSecond = 4, options = [] } = clip;
  const { width, height } = frames[0]!;
  const input = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", `${width}x${height}`, "-r", `${framesPerSecond}`];
  const pixelFormat = format === "gif" ? [] : ["-pix_fmt", "yuv420p"];
  return convert(Buffer.concat(frames.map(({ data }) => data)), format, [...pixelFormat, ...options], input);
}

/** A clip with one plain frame for each colour. */
export function clipOfColours(
  colours: readonly Colour[],
  { width = 64, height = 48, ...clip }: ClipOptions & { width?: number; height?: number } = {},
): Buffer {
  const plain = (colour: Colour) => ({ width, height, data: Buffer.alloc(3 * width * height, Buffer.from(colour)) });
  return clipOfFrames(colours.map(plain), clip);
}

/** Has ffmpeg write `bytes` as a file with the extension `format`. */
export function convert(
  bytes: Uint8Array,
  format: string,
  outputOptions: readonly string[] = [],
  inputOptions: readonly string[] = [],
): Buffer {
  const folder = mkdtempSync(join(tmpdir(), "stator-clip-"));
  try {
    const path = join(folder, `clip.${format}`);
    const args = ["-v", "error", ...inputOptions, "-i", "pipe:0", "-threads", "1", ...outputOptions, path];
    const run = spawnSync(findProgram("ffmpeg") ?? "ffmpeg", args, { input: bytes, timeout: 60_000 });
    if (run.status !== 0) throw new Error(`ffmpeg could not make a ${format} file: ${run.stderr ?? run.error}`);
    return readFileSync(path);
  } finally {
    rmSync(folder, { recursive: true });
  }
}
