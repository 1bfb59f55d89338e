import { Code, StatorError } from "../../common/stator-error.js";
import type { Architecture } from "../../model/decoder-spec.js";

/** How a block lies in memory. It is part of the fingerprint, since workers exchange blocks as bytes. */
export const KV_LAYOUT = "f32 [layer, key|value, kv head, token, head size]";

/** What sizes the KV cache. Each layer has two planes: its keys, then its values. */
export type KvShape = Pick<Architecture, "layers" | "kvHeads" | "headSize">;

export function kvBytesPerToken({ layers, kvHeads, headSize }: KvShape): number {
  return 2 * layers * kvHeads * headSize * Float32Array.BYTES_PER_ELEMENT;
}

/** Memory for the cache, with anything in it. The system commits it only as it is written. */
export function allocateKv(floats: number): Float32Array<ArrayBuffer> {
  try {
    return new Float32Array(Buffer.allocUnsafeSlow(floats * Float32Array.BYTES_PER_ELEMENT).buffer);
  } catch (cause) {
    const message = `cannot allocate ${floats * Float32Array.BYTES_PER_ELEMENT} bytes of KV cache; make it smaller`;
    throw new StatorError(Code.ResourceExhausted, message, { cause });
  }
}
