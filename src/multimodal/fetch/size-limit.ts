import { refusal } from "../media.js";

/** Copies as it goes: keeping the chunks would let a sender of single bytes cost far more memory than `maxBytes`. */
export async function readBounded(chunks: AsyncIterable<Uint8Array>, maxBytes: number): Promise<Uint8Array> {
  let bytes = new Uint8Array();
  let length = 0;
  for await (const chunk of chunks) {
    const needed = length + chunk.length;
    if (needed > maxBytes) throw tooLarge(maxBytes);
    if (needed > bytes.length) {
      const grown = new Uint8Array(Math.min(2 * needed, maxBytes));
      grown.set(bytes);
      bytes = grown;
    }
    bytes.set(chunk, length);
    length = needed;
  }
  return bytes.slice(0, length);
}

export function tooLarge(maxBytes: number): Error {
  return refusal(`The media file is larger than the limit of ${maxBytes} bytes, which --media-max-bytes sets.`);
}
