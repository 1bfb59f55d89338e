import type { Sharp } from "sharp";
import { nativeLibrary } from "../../common/native.js";
import { Code, StatorError } from "../../common/stator-error.js";
import { type DecodeLimits, type RgbImage, refusal } from "../media.js";

const sharp = nativeLibrary<typeof import("sharp").default>("sharp")();

/** Bounds the work of scaling, which the count of pixels does not: a picture one pixel wide is widened to a tile. */
const MAX_ASPECT_RATIO = 200;
/** The most that sharp takes. */
const MAX_TIMEOUT_SECONDS = 3600;

/** The first bytes, in hex, of the formats that libvips may see. It can read others, and some open further files. */
const SIGNATURES = {
  JPEG: /^ffd8ff/,
  PNG: /^89504e470d0a1a0a/,
  WebP: /^52494646.{8}57454250/,
  GIF: /^474946383[79]61/,
  TIFF: /^(49492[ab]00|4d4d002[ab])/,
  AVIF: /^.{8}66747970(.{8})*?617669(66|73)/,
};
const SIGNATURE_BYTES = 64;

// Each picture is decoded once, so the cache would only hold on to memory.
sharp.cache(false);

/** Gives a picture, or an animation's first frame, upright and in sRGB, with white behind anything transparent. */
export async function decodeImage(bytes: Uint8Array, limits: DecodeLimits): Promise<RgbImage> {
  const format = formatOf(bytes);
  try {
    checkSize(await sharp(bytes, { limitInputPixels: false }).metadata(), limits);
    const { data, info } = await pipeline(bytes, limits).toBuffer({ resolveWithObject: true });
    return { width: info.width, height: info.height, data };
  } catch (cause) {
    if (cause instanceof StatorError) throw cause;
    throw new StatorError(Code.InvalidArgument, `The ${format} image is corrupt or cut short.`, { cause });
  }
}

function pipeline(bytes: Uint8Array, { maxPixels, timeoutMs }: DecodeLimits): Sharp {
  // libvips takes no signal. Its own clock stops the work soon after the caller has given up on it.
  const seconds = Math.min(Math.ceil(timeoutMs / 1000) + 1, MAX_TIMEOUT_SECONDS);
  return sharp(bytes, { limitInputPixels: maxPixels, autoOrient: true })
    .timeout({ seconds })
    .flatten({ background: "white" })
    .toColourspace("srgb")
    .removeAlpha()
    .raw({ depth: "uchar" });
}

function formatOf(bytes: Uint8Array): string {
  const start = Buffer.from(bytes.subarray(0, SIGNATURE_BYTES)).toString("hex");
  const [format] = Object.entries(SIGNATURES).find(([, signature]) => signature.test(start)) ?? [];
  if (format !== undefined) return format;
  throw refusal(`The file is not an image in one of these formats: ${Object.keys(SIGNATURES).join(", ")}.`);
}

function checkSize({ width, height }: { width: number; height: number }, { maxPixels }: DecodeLimits): void {
  const refuse = (rule: string): StatorError => refusal(`The image is ${width} by ${height} pixels, but ${rule}.`);
  if (width * height > maxPixels) throw refuse(`the limit is ${maxPixels} pixels`);
  if (Math.max(width, height) > MAX_ASPECT_RATIO * Math.min(width, height)) {
    throw refuse(`one side may be at most ${MAX_ASPECT_RATIO} times the other`);
  }
}
