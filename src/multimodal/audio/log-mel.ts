import { FourierTransform } from "./fourier-transform.js";

/** Every Whisper and Qwen2-Audio checkpoint hears the same way, apart from its number of mel bins. */
export const SAMPLE_RATE = 16_000;
export const WINDOW_SECONDS = 30;
export const FRAME_SAMPLES = 400;
export const HOP_SAMPLES = 160;
export const WINDOW_SAMPLES = WINDOW_SECONDS * SAMPLE_RATE;
export const WINDOW_FRAMES = WINDOW_SAMPLES / HOP_SAMPLES;

const SPECTRUM_BINS = FRAME_SAMPLES / 2 + 1;
/** Both in powers of ten: the least power there is, and how far below the window's loudest a value may lie. */
const LOG_FLOOR = -10;
const DYNAMIC_RANGE = 8;

/** Slaney's mel scale is linear up to the knee and logarithmic above it. */
const KNEE_HERTZ = 1000;
const KNEE_MEL = 15;
const LOG_HERTZ_PER_MEL = Math.log(6.4) / 27;

const HANN = Float64Array.from(
  { length: FRAME_SAMPLES },
  (_, index) => Math.sin((Math.PI * index) / FRAME_SAMPLES) ** 2,
);

/** A triangle over the spectrum, without the zeros on either side. */
interface MelFilter {
  firstBin: number;
  weights: Float64Array;
}

/** Whisper's features for up to one window of samples, padded with silence: `WINDOW_FRAMES` rows of `melBins` values. */
export function logMel(samples: Float32Array, melBins: number): Float32Array {
  if (samples.length > WINDOW_SAMPLES) {
    throw new RangeError(`a window may hold ${WINDOW_SAMPLES} samples, got ${samples.length}`);
  }
  const filters = melFilters(melBins);
  const transform = new FourierTransform(FRAME_SAMPLES);
  const frame = new Float64Array(FRAME_SAMPLES);
  const power = new Float64Array(SPECTRUM_BINS);
  const features = new Float32Array(WINDOW_FRAMES * melBins).fill(LOG_FLOOR);
  // Later frames hold only padding, and stay at the floor.
  const sounding = Math.min(WINDOW_FRAMES, Math.ceil((samples.length + FRAME_SAMPLES / 2) / HOP_SAMPLES));
  let loudest = LOG_FLOOR;
  for (let row = 0; row < sounding; row++) {
    readFrame(samples, row * HOP_SAMPLES, frame);
    transform.powerSpectrum(frame, power);
    for (let mel = 0; mel < melBins; mel++) {
      const level = Math.max(LOG_FLOOR, Math.log10(applyFilter(filters[mel]!, power)));
      features[row * melBins + mel] = level;
      loudest = Math.max(loudest, level);
    }
  }
  // The scaling brings speech to about -1 to 1.
  return features.map((level) => (Math.max(level, loudest - DYNAMIC_RANGE) + 4) / 4);
}

/** A frame that overhangs an end of the window sees a mirror image there. */
function readFrame(samples: Float32Array, centre: number, frame: Float64Array): void {
  for (let index = 0; index < FRAME_SAMPLES; index++) {
    const position = Math.abs(centre - FRAME_SAMPLES / 2 + index);
    const mirrored = Math.min(position, 2 * (WINDOW_SAMPLES - 1) - position);
    frame[index] = mirrored < samples.length ? samples[mirrored]! * HANN[index]! : 0;
  }
}

function applyFilter({ firstBin, weights }: MelFilter, power: Float64Array): number {
  let sum = 0;
  for (let index = 0; index < weights.length; index++) sum += weights[index]! * power[firstBin + index]!;
  return sum;
}

/** Triangles of equal area, evenly spaced in mels from 0 to the Nyquist frequency. */
function melFilters(count: number): MelFilter[] {
  const highestMel = KNEE_MEL + Math.log(SAMPLE_RATE / 2 / KNEE_HERTZ) / LOG_HERTZ_PER_MEL;
  const corner = (index: number): number => melToHertz((highestMel * index) / (count + 1));
  const hertzPerBin = SAMPLE_RATE / FRAME_SAMPLES;
  return Array.from({ length: count }, (_, index) => {
    const [low, peak, high] = [corner(index), corner(index + 1), corner(index + 2)];
    const firstBin = Math.ceil(low / hertzPerBin);
    const weights = Float64Array.from({ length: Math.floor(high / hertzPerBin) - firstBin + 1 }, (_, offset) => {
      const hertz = (firstBin + offset) * hertzPerBin;
      const height = Math.min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      return (2 * Math.max(0, height)) / (high - low);
    });
    return { firstBin, weights };
  });
}

function melToHertz(mel: number): number {
  return KNEE_HERTZ * (mel < KNEE_MEL ? mel / KNEE_MEL : Math.exp((mel - KNEE_MEL) * LOG_HERTZ_PER_MEL));
}
