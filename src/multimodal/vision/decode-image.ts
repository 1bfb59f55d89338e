import type { Sharp } from "sharp";
import { orAbort } from "../../common/abort.js";
import { nativeLibrary } from "../../common/native.js";
import { Code, StatorError } from "../../common/stator-error.js";
import { Thread } from "../../common/thread.js";
import type { DecodeLimits, RgbImage } from "../media.js";
import { formatOf, type ImageFormat } from "./image-formats.js";
import { checkSize } from "./image-size.js";
import type { MagickMethods } from "./magick-thread.js";

const sharp = nativeLibrary<typeof import("sharp").default>("sharp")();

/** The most that sharp takes. */
const MAX_TIMEOUT_SECONDS = 3600;
/** Cameras write files that draw warnings and are whole. One that is cut short still fails. */
const FAIL_ON = "error";

// Each picture is decoded once, so the cache would only hold on to memory.
sharp.cache(false);

/** Gives a picture, or an animation's first frame, upright and in sRGB, with white behind anything transparent. */
export async function decodeImage(
  bytes: Uint8Array,
  limits: DecodeLimits,
  signal: AbortSignal = new AbortController().signal,
): Promise<RgbImage> {
  const format = formatOf(bytes);
  try {
    const isDirect = format.isNative && (await suitsLibvips(bytes, limits));
    const file = isDirect ? bytes : await toTiff(bytes, format, limits, signal);
    // libvips cannot be stopped, so an abort only ends the wait for it.
    const { data, info } = await orAbort(pipeline(file, limits).toBuffer({ resolveWithObject: true }), signal);
    return { width: info.width, height: info.height, data };
  } catch (cause) {
    signal.throwIfAborted();
    if (cause instanceof StatorError) throw cause;
    throw new StatorError(Code.InvalidArgument, `The ${format.name} image is corrupt or cut short.`, { cause });
  }
}

/** Checks the header. libvips would read CMYK with no profile as a printer's inks, far duller than Pillow means them. */
async function suitsLibvips(bytes: Uint8Array, { maxPixels }: DecodeLimits): Promise<boolean> {
  const header = await sharp(bytes, { limitInputPixels: false, failOn: FAIL_ON }).metadata();
  checkSize(header, maxPixels);
  return header.space !== "cmyk" || header.hasProfile;
}

/** Each picture gets a thread of its own, since only the end of a thread stops WebAssembly and frees its memory. */
async function toTiff(
  bytes: Uint8Array,
  { coder }: ImageFormat,
  { maxPixels }: DecodeLimits,
  signal: AbortSignal,
): Promise<Uint8Array> {
  const thread = new Thread<MagickMethods>("multimodal/vision/magick-thread.js");
  try {
    return await orAbort(thread.call("toTiff", { bytes, coder, maxPixels }), signal);
  } finally {
    await thread.terminate();
  }
}

function pipeline(bytes: Uint8Array, { maxPixels, timeoutMs }: DecodeLimits): Sharp {
  // libvips takes no signal. Its own clock stops the work soon after the caller has given up on it.
  const seconds = Math.min(Math.ceil(timeoutMs / 1000) + 1, MAX_TIMEOUT_SECONDS);
  return sharp(bytes, { limitInputPixels: maxPixels, autoOrient: true, failOn: FAIL_ON })
    .timeout({ seconds })
    .flatten({ background: "white" })
    .toColourspace("srgb")
    .removeAlpha()
    .raw({ depth: "uchar" });
}
