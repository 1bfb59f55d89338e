export type Dtype = "F32" | "F16" | "BF16" | "U8";

export interface TestTensor {
  dtype: Dtype;
  shape: number[];
  /** Each must be exact in `dtype`; for F16, zero or a normal number. */
  values: Float32Array;
}

export function encodeSafetensors(tensors: ReadonlyMap<string, TestTensor>): Buffer {
  const entries: [string, unknown][] = [["__metadata__", { format: "pt" }]];
  const parts: Uint8Array[] = [];
  let offset = 0;
  for (const [name, { dtype, shape, values }] of tensors) {
    const bytes = encodeValues(values, dtype);
    entries.push([name, { dtype, shape, data_offsets: [offset, offset + bytes.length] }]);
    parts.push(bytes);
    offset += bytes.length;
  }
  return frameSafetensors(Object.fromEntries(entries), Buffer.concat(parts));
}

/** Puts any header, right or wrong, in front of `data`. */
export function frameSafetensors(header: unknown, data: Uint8Array): Buffer {
  const json = Buffer.from(JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(json.length));
  return Buffer.concat([length, json, data]);
}

function encodeValues(values: Float32Array, dtype: Dtype): Uint8Array {
  if (dtype === "U8") return Uint8Array.from(values);
  const words = new Uint32Array(values.slice().buffer);
  if (dtype === "F32") return new Uint8Array(words.buffer);
  return new Uint8Array(Uint16Array.from(words, dtype === "BF16" ? (word) => word >>> 16 : toF16).buffer);
}

function toF16(word: number): number {
  const magnitude = word & 0x7fffffff;
  return ((word >>> 16) & 0x8000) | (magnitude === 0 ? 0 : (magnitude >>> 13) - ((127 - 15) << 10));
}
