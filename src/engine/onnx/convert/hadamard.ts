/** Multiplies each run of `size` values, a power of 2, by the orthogonal Hadamard matrix, which is its own inverse. */
export function hadamard(values: Float32Array, size: number): Float32Array<ArrayBuffer> {
  const mixed = values.slice();
  for (let half = 1; half < size; half *= 2) {
    for (let start = 0; start < mixed.length; start += 2 * half) {
      for (let index = start; index < start + half; index++) {
        const first = mixed[index]!;
        const second = mixed[index + half]!;
        mixed[index] = (first + second) * Math.SQRT1_2;
        mixed[index + half] = (first - second) * Math.SQRT1_2;
      }
    }
  }
  return mixed;
}
