/**
 * The discrete Fourier transform of real frames of one size. It is fast when that size has only small factors.
 * Written here because Whisper's frames have 400 samples, and the usual FFT libraries take only powers of two.
 */
export class FourierTransform {
  readonly #size: number;
  readonly #factors: number[] = [];
  /** The roots of unity. Like every complex array here, it alternates real and imaginary parts. */
  readonly #roots: Float64Array;
  readonly #scratch: [Float64Array, Float64Array];

  constructor(size: number) {
    this.#size = size;
    for (let rest = size, factor = 2; rest > 1; factor++) {
      for (; rest % factor === 0; rest /= factor) this.#factors.push(factor);
    }
    this.#roots = Float64Array.from({ length: 2 * size }, (_, index) => {
      const angle = (-2 * Math.PI * (index >> 1)) / size;
      return index % 2 === 0 ? Math.cos(angle) : Math.sin(angle);
    });
    this.#scratch = [new Float64Array(2 * size), new Float64Array(2 * size)];
  }

  /** Fills `power` with the squared magnitudes of the lowest frequencies of `frame`. */
  powerSpectrum(frame: Float64Array, power: Float64Array): void {
    let [from, to] = this.#scratch;
    from.fill(0);
    for (let index = 0; index < this.#size; index++) from[2 * index] = frame[index]!;
    let length = 1;
    for (const factor of this.#factors) {
      this.#merge(from, to, length, factor);
      length *= factor;
      [from, to] = [to, from];
    }
    for (let bin = 0; bin < power.length; bin++) power[bin] = from[2 * bin]! ** 2 + from[2 * bin + 1]! ** 2;
  }

  /** A pass of Stockham's algorithm: joins interleaved transforms of `length` points, `factor` at a time. */
  #merge(from: Float64Array, to: Float64Array, length: number, factor: number): void {
    const size = this.#size;
    const roots = this.#roots;
    const transforms = size / (length * factor);
    to.fill(0);
    for (let bin = 0; bin < length * factor; bin++) {
      for (let part = 0; part < factor; part++) {
        const root = 2 * ((bin * part * transforms) % size);
        const cos = roots[root]!;
        const sin = roots[root + 1]!;
        const source = 2 * ((bin % length) * factor + part) * transforms;
        const target = 2 * bin * transforms;
        for (let offset = 0; offset < 2 * transforms; offset += 2) {
          const real = from[source + offset]!;
          const imaginary = from[source + offset + 1]!;
          to[target + offset]! += real * cos - imaginary * sin;
          to[target + offset + 1]! += real * sin + imaginary * cos;
        }
      }
    }
  }
}
