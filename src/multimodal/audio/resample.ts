import { inSlices } from "../in-slices.js";

/** On each side of the filter's centre. More gives a steeper edge, at a cost in proportion. */
const ZERO_CROSSINGS = 32;
/** The filter's edge as a share of the lower Nyquist frequency, placed so that it has fallen off by that frequency. */
const CUTOFF = 0.93;
const POINTS_PER_CROSSING = 512;

/** One side of a sinc under a Blackman window. A table serves any pair of rates, however awkward their ratio. */
const FILTER = Float64Array.from({ length: ZERO_CROSSINGS * POINTS_PER_CROSSING + 2 }, (_, index) => {
  const angle = (Math.PI * index) / POINTS_PER_CROSSING;
  const taper = 0.42 + 0.5 * Math.cos(angle / ZERO_CROSSINGS) + 0.08 * Math.cos((2 * angle) / ZERO_CROSSINGS);
  return index === 0 ? 1 : (taper * Math.sin(angle)) / angle;
});

/** Changes the sample rate, removing the frequencies that the lower rate cannot hold. */
export async function resample(
  input: Float32Array,
  fromRate: number,
  toRate: number,
  signal: AbortSignal,
): Promise<Float32Array> {
  if (fromRate === toRate) return input;
  const output = new Float32Array(Math.ceil((input.length * toRate) / fromRate));
  const bandwidth = CUTOFF * Math.min(1, toRate / fromRate);
  await inSlices(output.length, (2 * ZERO_CROSSINGS) / bandwidth, signal, (start, end) => {
    for (let index = start; index < end; index++)
      output[index] = valueAt(input, (index * fromRate) / toRate, bandwidth);
  });
  return output;
}

/** The signal between its samples, keeping `bandwidth` of its spectrum. */
function valueAt(input: Float32Array, time: number, bandwidth: number): number {
  const reach = ZERO_CROSSINGS / bandwidth;
  const last = Math.min(input.length - 1, Math.floor(time + reach));
  const pointsPerSample = bandwidth * POINTS_PER_CROSSING;
  let sum = 0;
  for (let index = Math.max(0, Math.ceil(time - reach)); index <= last; index++) {
    const position = Math.abs(index - time) * pointsPerSample;
    const point = position | 0;
    const below = FILTER[point]!;
    sum += input[index]! * (below + (position - point) * (FILTER[point + 1]! - below));
  }
  return sum * bandwidth;
}
