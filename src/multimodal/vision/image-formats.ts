import { refusal } from "../media.js";

export interface ImageFormat {
  name: string;
  /** Matches a file's first bytes, in hex. */
  signature: RegExp;
  /** ImageMagick's name for it. */
  coder: string;
  /** Whether sharp's build of libvips reads it, which is several times faster. */
  isNative?: true;
}

/** The formats that the libraries may see, in the order tried. They can read others, and some open further files. */
const FORMATS: readonly ImageFormat[] = [
  { name: "JPEG", signature: /^ffd8ff/, coder: "JPEG", isNative: true },
  { name: "PNG", signature: /^89504e470d0a1a0a/, coder: "PNG", isNative: true },
  { name: "WebP", signature: /^52494646.{8}57454250/, coder: "WEBP", isNative: true },
  { name: "GIF", signature: /^474946383[79]61/, coder: "GIF", isNative: true },
  { name: "TIFF", signature: /^(49492[ab]00|4d4d002[ab])/, coder: "TIFF", isNative: true },
  { name: "AVIF", signature: /^.{8}66747970(?!61766973)(.{8})*?617669(66|73)/, coder: "AVIF", isNative: true },
  { name: "animated AVIF", signature: /^.{8}6674797061766973/, coder: "AVIF" },
  // The brands hei?, hev?, mif1 and msf1.
  { name: "HEIC", signature: /^.{8}66747970(6865[67][69]|6d(69|73)6631)/, coder: "HEIC" },
  { name: "JPEG XL", signature: /^(ff0a|0000000c4a584c20)/, coder: "JXL" },
  { name: "JPEG 2000", signature: /^(ff4fff51|0000000c6a502020)/, coder: "JP2" },
  { name: "BMP", signature: /^424d/, coder: "BMP" },
  { name: "ICO", signature: /^00000100/, coder: "ICO" },
  { name: "PNM", signature: /^503[1-6](09|0a|0d|20)/, coder: "PNM" },
  { name: "PSD", signature: /^38425053/, coder: "PSD" },
  { name: "QOI", signature: /^716f6966/, coder: "QOI" },
  { name: "DDS", signature: /^44445320/, coder: "DDS" },
  { name: "SGI", signature: /^01da/, coder: "SGI" },
  { name: "PCX", signature: /^0a0[0235]01/, coder: "PCX" },
  // It has no signature, so this is the types of palette and picture, and the bits in a pixel.
  { name: "TGA", signature: /^..0[01]0[1239ab].{26}(08|10|18|20)/, coder: "TGA" },
];
const SIGNATURE_BYTES = 64;

export function formatOf(bytes: Uint8Array): ImageFormat {
  const start = Buffer.from(bytes.subarray(0, SIGNATURE_BYTES)).toString("hex");
  const format = FORMATS.find(({ signature }) => signature.test(start));
  if (format) return format;
  throw refusal(`The file is not an image in one of these formats: ${FORMATS.map(({ name }) => name).join(", ")}.`);
}
