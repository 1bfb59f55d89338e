import fc from "fast-check";

export const chunkSizes = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 });

/** Cuts `bytes` into chunks of these sizes, over and over. */
export function splitBytes(bytes: Buffer, sizes: number[]): Buffer[] {
  const chunks: Buffer[] = [];
  for (let offset = 0; offset < bytes.length; offset += chunks.at(-1).length) {
    chunks.push(bytes.subarray(offset, offset + sizes[chunks.length % sizes.length]));
  }
  return chunks;
}
