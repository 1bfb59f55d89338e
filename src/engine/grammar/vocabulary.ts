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
  const ends = new Uint32Array(size);
  let bytes = new Uint8Array(size * 8);
  let end = 0;
  for (let id = 0; id < size; id++) {
    const token = bytesOf(id);
    if (end + token.length > bytes.length) {
      const wider = new Uint8Array(2 * (end + token.length));
      wider.set(bytes);
      bytes = wider;
    }
    bytes.set(token, end);
    end += token.length;
    ends[id] = end;
  }
  return { bytes: bytes.slice(0, end), ends, stopTokenIds };
}

export function unpackVocabulary({ bytes, ends }: Vocabulary): Uint8Array[] {
  return Array.from(ends, (end, id) => bytes.subarray(ends[id - 1] ?? 0, end));
}
