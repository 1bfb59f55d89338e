/** Forbids each token whose bit is clear, and the logits past `tokenCount`, which pad a model's output head. */
export function applyBitmask(words: Int32Array, tokenCount: number, logits: Float32Array): void {
  for (let index = 0; index < words.length; index++) {
    if (words[index] === 0) {
      // Outside strings nearly every token is forbidden, and one fill does a whole run of them.
      const start = index;
      while (words[index + 1] === 0) index++;
      logits.fill(-Infinity, start * 32, (index + 1) * 32);
      continue;
    }
    for (let clear = ~words[index]!; clear !== 0; clear &= clear - 1) {
      logits[index * 32 + 31 - Math.clz32(clear & -clear)] = -Infinity;
    }
  }
  logits.fill(-Infinity, tokenCount);
}

export function isAllowed(words: Int32Array, token: number): boolean {
  return ((words[token >>> 5]! >>> (token & 31)) & 1) === 1;
}
