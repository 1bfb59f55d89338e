/** A row must be a multiple of this long. */
export const SMALLEST_BLOCK = 32;

/** How many steps a 4-bit block tries stretching its range over. Past 15 its extremes are clipped. */
const RANGE_STEPS = Float64Array.of(14.5, 15, 15.5, 16, 16.5);

/** How one matrix is quantized. A block is a run of a row's weights that share a scale. */
export interface Scheme {
  bits: 4 | 8;
  blockSize: number;
  columns: number;
  /** At 8 bits: the codes are int8, with no zero point. */
  signed?: true;
  /** Runs of this many weights go through `hadamard` before they are quantized. */
  rotation?: number;
}

/** In the layout of `MatMulNBits`: a weight is `(code - zero point) * scale`, and the low nibble comes first. */
export interface Quantized {
  codes: Uint8Array;
  scales: Float32Array;
  /** At 4 bits, a nibble per block, each row starting on a byte. Empty at 8 bits, where every zero point is 128. */
  zeroPoints: Uint8Array;
}

/**
 * Decoding is bound by memory traffic, and the runtime keeps 8 bytes beside each block: half again on 32 weights of
 * 4 bits. Blocks of 64 halve that, and their zero points win back most of the accuracy. Blocks of 128 are 8 to 10%
 * faster again for one row, but add 1% of perplexity. At 8 bits, one scale a row with a Hadamard rotation, as embedding
 * models have, is 43% faster for many rows, but strays 1.5 times as far from f32.
 */
export function chooseScheme(bits: Scheme["bits"], columns: number, otherColumns = columns): Scheme {
  return {
    bits,
    blockSize: bits === 4 && columns % 64 === 0 && otherColumns % 64 === 0 ? 64 : SMALLEST_BLOCK,
    columns,
  };
}

export function zeroPointBytesPerRow({ bits, blockSize, columns }: Scheme): number {
  return bits === 4 ? Math.ceil(columns / blockSize / 2) : 0;
}

/** Quantizes whole rows of finite values. */
export function quantize(values: Float32Array, scheme: Scheme): Quantized {
  const { bits, blockSize, columns } = scheme;
  const rowBytes = zeroPointBytesPerRow(scheme);
  const codes = new Uint8Array((values.length * bits) / 8);
  const scales = new Float32Array(values.length / blockSize);
  const zeroPoints = new Uint8Array((values.length / columns) * rowBytes);
  const shift = scheme.signed ? 128 : 0;
  for (let start = 0; start < values.length; start += blockSize) {
    const end = start + blockSize;
    const { scale, zero } = bits === 4 ? searchGrid(values, start, end) : peakGrid(values, start, end);
    scales[start / blockSize] = scale;
    const inverse = scale === 0 ? 0 : 1 / scale;
    if (bits === 8) {
      for (let index = start; index < end; index++) codes[index] = code(values[index]! * inverse + zero, 255) - shift;
      continue;
    }
    for (let index = start; index < end; index++) {
      setNibble(codes, index, code(values[index]! * inverse + zero, 15));
    }
    setNibble(zeroPoints, 2 * rowBytes * Math.floor(start / columns) + (start % columns) / blockSize, zero);
  }
  return { codes, scales, zeroPoints };
}

/** The values that a block can hold. */
interface Grid {
  scale: number;
  zero: number;
}

/** There is one more level below zero than above, so the scale's sign sends the largest weight there. */
function peakGrid(values: Float32Array, start: number, end: number): Grid {
  const { low, high } = rangeOf(values, start, end);
  return { scale: (high > -low ? high : low) / -128, zero: 128 };
}

/**
 * Rounds the block at each candidate, fits a scale to those levels by least squares, and keeps the closest fit.
 * Errors in large values count for more, which lowers perplexity by about a percent.
 */
function searchGrid(values: Float32Array, start: number, end: number): Grid {
  const { low, high } = rangeOf(values, start, end);
  const best = { scale: 0, zero: 0 };
  let bestFit = 0;
  const leastImportance = (high - low) / 5;
  for (let candidate = 0; candidate < RANGE_STEPS.length && high > low; candidate++) {
    const inverse = RANGE_STEPS[candidate]! / (high - low);
    const zero = code(7.5 - ((low + high) / 2) * inverse, 15);
    let correlation = 0;
    let energy = 0;
    for (let index = start; index < end; index++) {
      const value = values[index]!;
      const level = code(value * inverse + zero, 15) - zero;
      const importance = leastImportance + Math.abs(value);
      correlation += importance * value * level;
      energy += importance * level * level;
    }
    // The squared error is the block's own energy less this.
    const fit = (correlation * correlation) / energy;
    if (fit > bestFit) {
      bestFit = fit;
      best.scale = correlation / energy;
      best.zero = zero;
    }
  }
  return best;
}

/** Includes zero, as every grid does. */
function rangeOf(values: Float32Array, start: number, end: number): { low: number; high: number } {
  let low = 0;
  let high = 0;
  for (let index = start; index < end; index++) {
    const value = values[index]!;
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return { low, high };
}

/** The nearest integer from 0 to `highest`. */
function code(level: number, highest: number): number {
  return Math.max(0, Math.min(highest, (level + 0.5) | 0));
}

function setNibble(zeroed: Uint8Array, index: number, value: number): void {
  zeroed[index >> 1]! |= value << (4 * (index & 1));
}
