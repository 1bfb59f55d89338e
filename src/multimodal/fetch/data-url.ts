import { refusal } from "../media.js";
import { tooLarge } from "./size-limit.js";

const PERCENT = 0x25;
/** A base64 digit that is percent-encoded takes 4 characters for each byte. The rest leaves room for line breaks. */
const MAX_CHARACTERS_PER_BYTE = 5;
const MAX_HEADER_LENGTH = 1024;

/** The payload of a `data:` URL. Its media type is ignored: clients get it wrong, and decoders go by the bytes. */
export function parseDataUrl(url: string, maxBytes: number): Uint8Array {
  if (url.length > MAX_HEADER_LENGTH + MAX_CHARACTERS_PER_BYTE * maxBytes) throw tooLarge(maxBytes);
  const comma = url.slice(0, MAX_HEADER_LENGTH).indexOf(",");
  if (comma < 0) throw refusal("A data: URL needs a comma before its content, as in data:image/png;base64,iVBOR…");
  const payload = url.slice(comma + 1);
  if (!/; *base64 *$/i.test(url.slice(0, comma))) return decodePercents(payload, maxBytes);
  return decodeBase64(payload.includes("%") ? decodePercents(payload, Infinity).toString("latin1") : payload, maxBytes);
}

/** Node's own decoder skips what it does not understand, which would turn a damaged file into a different one. */
function decodeBase64(text: string, maxBytes: number): Buffer {
  const digits = text.replace(/[\t\n\f\r ]+/g, "").replace(/={1,2}$/, "");
  if (Math.floor((digits.length * 3) / 4) > maxBytes) throw tooLarge(maxBytes);
  if (digits.length % 4 === 1 || /[^\w+/-]/.test(digits)) throw refusal("The data: URL does not hold valid base64.");
  return Buffer.from(digits, "base64");
}

/** `decodeURIComponent` will not do: it takes only UTF-8. As in browsers, a stray percent sign stands for itself. */
function decodePercents(text: string, maxBytes: number): Buffer {
  if (text.length > 3 * maxBytes) throw tooLarge(maxBytes);
  const bytes = Buffer.from(text);
  let length = 0;
  for (let at = 0; at < bytes.length; at++) {
    if (length >= maxBytes) throw tooLarge(maxBytes);
    const escaped = bytes[at] === PERCENT ? 16 * hexValue(bytes[at + 1]) + hexValue(bytes[at + 2]) : Number.NaN;
    if (Number.isNaN(escaped)) {
      bytes[length++] = bytes[at]!;
    } else {
      bytes[length++] = escaped;
      at += 2;
    }
  }
  return bytes.subarray(0, length);
}

const HEX_VALUES = Float32Array.from({ length: 256 }, (_, code) => Number.parseInt(String.fromCharCode(code), 16));

/** NaN for anything but a hexadecimal digit. */
function hexValue(code = 0): number {
  return HEX_VALUES[code]!;
}
