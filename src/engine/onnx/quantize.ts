/** Consecutive weights of a row that share one scale. */
export const QUANTIZATION_BLOCK = 32;

export type QuantizedBits = 4 | 8;

/** In the layout of `MatMulNBits`: a weight is `(code - 2^(bits-1)) * scale`, and the low nibble comes first. */
export interface Quantized {
  codes: Uint8Array;
  scales: Float32Array;
}

/** The levels at which a 4-bit block tries putting its largest weight. Past 8 that weight is clipped. */
const PEAK_LEVELS = Float64Array.of(8, 7, 7.5, 8.4, 8.8);

/** Quantizes finite values, whose count is a multiple of the block. */
export function quantize(values: Float32Array, bits: QuantizedBits): Quantized {
  const codes = new Uint8Array((values.length * bits) / 8);
  const scales = new Float32Array(values.length / QUANTIZATION_BLOCK);
  const zero = 2 ** (bits - 1);
  for (let block = 0; block < scales.length; block++) {
    const start = block * QUANTIZATION_BLOCK;
    const end = start + QUANTIZATION_BLOCK;
    // There is one more level below zero than above, so the scale's sign sends the largest weight there.
    const peak = signedPeak(values, start, end);
    scales[block] = bits === 4 && peak !== 0 ? searchScale(values, start, end, peak) : peak / -zero;
    const inverse = scales[block] === 0 ? 0 : 1 / scales[block]!;
    if (bits === 8) {
      for (let index = start; index < end; index++) codes[index] = code(values[index]! * inverse, zero);
    } else {
      for (let index = start; index < end; index += 2) {
        codes[index >> 1] = code(values[index]! * inverse, zero) | (code(values[index + 1]! * inverse, zero) << 4);
      }
    }
  }
  return { codes, scales };
}

function signedPeak(values: Float32Array, start: number, end: number): number {
  let peak = 0;
  for (let index = start; index < end; index++) {
    if (Math.abs(values[index]!) > Math.abs(peak)) peak = values[index]!;
  }
  return peak;
}

/** Rounds the block at each candidate, fits a scale to those levels by least squares, and keeps the closest fit. */
function searchScale(values: Float32Array, start: number, end: number, peak: number): number {
  let bestScale = 0;
  let bestFit = 0;
  for (let candidate = 0; candidate < PEAK_LEVELS.length; candidate++) {
    const inverse = -PEAK_LEVELS[candidate]! / peak;
    let correlation = 0;
    let energy = 0;
    for (let index = start; index < end; index++) {
      const value = values[index]!;
      const level = code(value * inverse, 8) - 8;
      correlation += value * level;
      energy += level * level;
    }
    // The squared error is the block's own energy less this.
    const fit = (correlation * correlation) / energy;
    if (fit > bestFit) {
      bestFit = fit;
      bestScale = correlation / energy;
    }
  }
  return bestScale;
}

/** Adding a half and truncating is several times faster than `Math.round`. */
function code(level: number, zero: number): number {
  return Math.max(0, Math.min(2 * zero - 1, (level + zero + 0.5) | 0));
}
