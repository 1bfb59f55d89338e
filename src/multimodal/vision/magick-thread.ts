// The entry point of the thread that reads one picture with ImageMagick. As WebAssembly, it can reach no file or address.
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import {
  ColorSpace,
  CompressionMethod,
  type IMagickImage,
  initializeImageMagick,
  MagickFormat,
  MagickImage,
  MagickImageCollection,
  MagickReadSettings,
  ResourceLimits,
} from "@imagemagick/magick-wasm";
import { serveCalls } from "../../common/thread.js";
import { checkSize } from "./image-size.js";

export type MagickMethods = typeof methods;

/** Room for two copies of a picture with five channels. It bounds a file whose header understates its size. */
const BYTES_PER_PIXEL = 10;
const SPARE_BYTES = 2 ** 25;

const methods = {
  /** Gives an uncompressed TIFF, which keeps the picture's colour profile, orientation and transparency. */
  toTiff({ bytes, coder, maxPixels }: { bytes: Uint8Array; coder: string; maxPixels: number }): Uint8Array {
    ResourceLimits.memory = BigInt(BYTES_PER_PIXEL * maxPixels + SPARE_BYTES);
    ResourceLimits.disk = 0n;
    const format = coder as MagickFormat;
    const image = format === MagickFormat.Ico ? largestIcon(bytes) : firstFrame(bytes, format, maxPixels);
    checkSize(image, maxPixels);
    if (image.colorSpace === ColorSpace.CMYK && !image.getColorProfile()) image.colorSpace = ColorSpace.sRGB;
    image.depth = 8;
    image.settings.compression = CompressionMethod.NoCompression;
    return image.write(MagickFormat.Tiff, (tiff) => tiff.slice());
  },
};

function firstFrame(bytes: Uint8Array, format: MagickFormat, maxPixels: number): IMagickImage {
  const settings = new MagickReadSettings({ format, frameIndex: 0, frameCount: 1 });
  const image = MagickImage.create();
  image.ping(bytes, settings);
  checkSize(image, maxPixels);
  image.read(bytes, settings);
  return image;
}

/** An icon holds one picture at several sizes. */
function largestIcon(bytes: Uint8Array): IMagickImage {
  const icons = MagickImageCollection.create();
  icons.read(bytes, new MagickReadSettings({ format: MagickFormat.Ico }));
  return icons.reduce((best, icon) => (icon.width * icon.height > best.width * best.height ? icon : best));
}

const wasmPath = createRequire(import.meta.url).resolve("@imagemagick/magick-wasm/magick.wasm");
await initializeImageMagick(await readFile(wasmPath));
await serveCalls(methods);
