export interface Vocabulary {
  /** Every token's bytes, end to end; a special token has none and is never allowed. */
  bytes: Uint8Array;
  /** Where each token ends in `bytes`. */
  ends: Uint32Array;
  /** Allowed only where the grammar may end. */
  stopTokenIds: number[];
}

/** Two flat arrays cross a thread boundary at once, where 150,000 small ones would not. */
export function packVocabulary(size: number, bytesOf: (id: number) => Uint8Array, stopTokenIds: number[]): Vocabulary {
  const tokens = Array.from({ length: size }, (_, id) => bytesOf(id));
  const ends = new Uint32Array(size);
  for (const [id, { length }] of tokens.entries()) ends[id] = (ends[id - 1] ?? 0) + length;
  return { bytes: Buffer.concat(tokens), ends, stopTokenIds };
}

export function unpackVocabulary({ bytes, ends }: Vocabulary): Uint8Array[] {
  return Array.from(ends, (end, id) => bytes.subarray(ends[id - 1] ?? 0, end));
}
