import { Code, StatorError } from "../../common/stator-error.js";
import type { Architecture, DecoderSpec } from "../../model/decoder-spec.js";

/**
 * How a block lies in memory. It is part of the fingerprint, since workers exchange blocks as bytes. Only layers with
 * keys of their own are there. In a hybrid model each other layer's state at the end of the block follows.
 * It is f32 because attention over int8, though 30% quicker in decoding, takes over 3 times as long in prefill.
 */
export const KV_LAYOUT = "f32 [layer, key|value, kv head, token, head size]";

/**
 * The default block size of a hybrid model, and so the distance between its checkpoints. Qwen3.5's state is as large as
 * the keys and values of 800 tokens.
 */
export const CHECKPOINT_INTERVAL = 512;
const FLOAT_BYTES = Float32Array.BYTES_PER_ELEMENT;

/** What sizes the KV cache of like layers, as a GPU has it. Each has two planes: its keys, then its values. */
export type KvShape = Pick<Architecture, "layers" | "kvHeads" | "headSize">;

export function kvBytesPerToken({ layers, kvHeads, headSize }: KvShape): number {
  return 2 * layers * kvHeads * headSize * FLOAT_BYTES;
}

/** What a sequence keeps, for any model. Each list has two entries for each of its layers. */
export interface SequenceShape {
  /** Keys, then values. */
  planes: { layer: number; kvHeads: number; headSize: number }[];
  /** The convolution's last inputs, then the delta rule's matrices. */
  states: { layer: number; dims: number[]; floats: number }[];
  floatsPerToken: number;
  stateFloats: number;
}

export function sequenceShapeOf({ layers }: DecoderSpec): SequenceShape {
  const shape: SequenceShape = { planes: [], states: [], floatsPerToken: 0, stateFloats: 0 };
  for (const [layer, { attention, linearAttention }] of layers.entries()) {
    if (attention && attention.sharedKv === undefined) {
      const { kvHeads, headSize } = attention;
      shape.planes.push({ layer, kvHeads, headSize }, { layer, kvHeads, headSize });
      shape.floatsPerToken += 2 * kvHeads * headSize;
    }
    if (!linearAttention) continue;
    const { convolution, valueHeads, keySize, valueSize } = linearAttention;
    const [channels, , tokens] = convolution.shape as [number, number, number];
    for (const dims of [
      [1, tokens - 1, channels],
      [1, valueHeads, keySize, valueSize],
    ]) {
      const floats = dims.reduce((product, size) => product * size);
      shape.states.push({ layer, dims, floats });
      shape.stateFloats += floats;
    }
  }
  return shape;
}

export function blockBytesOf({ floatsPerToken, stateFloats }: SequenceShape, blockSize: number): number {
  return (blockSize * floatsPerToken + stateFloats) * FLOAT_BYTES;
}

/** Memory for the cache, with anything in it. The system commits it only as it is written. */
export function allocateKv(floats: number): Float32Array<ArrayBuffer> {
  try {
    return new Float32Array(Buffer.allocUnsafeSlow(floats * FLOAT_BYTES).buffer);
  } catch (cause) {
    const message = `cannot allocate ${floats * FLOAT_BYTES} bytes of KV cache; make it smaller`;
    throw new StatorError(Code.ResourceExhausted, message, { cause });
  }
}
