import { inSlices } from "../in-slices.js";
import type { RgbImage } from "../media.js";

export type Filter = "bilinear" | "bicubic" | "lanczos";

export interface Size {
  width: number;
  height: number;
}

export interface Region extends Size {
  left: number;
  top: number;
}

/** The source pixels that make one output pixel along an axis: from `first` on, one for each weight. */
interface Taps {
  first: number;
  weights: Int32Array;
}

/** Weights are fixed-point numbers with this many bits of fraction, as Pillow's are, so that sums round alike. */
const FRACTION_BITS = 22;
const ONE = 2 ** FRACTION_BITS;

const sinc = (x: number): number => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));

/** Each takes a distance from 0 up to its radius. */
const KERNELS: Record<Filter, { radius: number; weigh: (distance: number) => number }> = {
  bilinear: { radius: 1, weigh: (x) => 1 - x },
  bicubic: { radius: 2, weigh: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2) },
  lanczos: { radius: 3, weigh: (x) => sinc(x) * sinc(x / 3) },
};

/**
 * Scales a picture to `size` and gives `region` of the result, computing nothing outside it.
 * It gives the pixels of Pillow, which the models were trained on. libvips would not: it enlarges with another filter.
 */
export async function resize(
  image: RgbImage,
  size: Size,
  filter: Filter,
  signal: AbortSignal,
  region: Region = { left: 0, top: 0, ...size },
): Promise<RgbImage> {
  if ([size, region].every(({ width, height }) => width === image.width && height === image.height)) return image;
  const { width, height } = region;
  const across = Array.from({ length: width }, (_, x) =>
    tapsOf(region.left + x, image.width / size.width, image.width, filter),
  );
  const down = Array.from({ length: height }, (_, y) =>
    tapsOf(region.top + y, image.height / size.height, image.height, filter),
  );
  const top = down[0]!.first;
  const rows = down.at(-1)!.first + down.at(-1)!.weights.length - top;

  const narrowed = new Uint8ClampedArray(3 * width * rows);
  await inSlices(rows, width * across[0]!.weights.length, signal, (start, end) => {
    for (let y = start; y < end; y++) {
      blendAcross(rowOf(image.data, image.width, top + y), across, rowOf(narrowed, width, y));
    }
  });
  const result = new Uint8ClampedArray(3 * width * height);
  await inSlices(height, width * down[0]!.weights.length, signal, (start, end) => {
    for (let y = start; y < end; y++) {
      const { first, weights } = down[y]!;
      blendDown(narrowed.subarray(3 * width * (first - top)), weights, rowOf(result, width, y));
    }
  });
  return { width, height, data: new Uint8Array(result.buffer) };
}

function rowOf<Pixels extends Uint8Array | Uint8ClampedArray>(pixels: Pixels, width: number, y: number): Pixels {
  return pixels.subarray(3 * width * y, 3 * width * (y + 1)) as Pixels;
}

/** `step` is source pixels per output pixel. In shrinking the kernel widens by it, so that every pixel counts. */
function tapsOf(index: number, step: number, sourceLength: number, filter: Filter): Taps {
  const { radius, weigh } = KERNELS[filter];
  const spread = Math.max(step, 1);
  const centre = (index + 0.5) * step;
  const first = Math.max(Math.round(centre - radius * spread), 0);
  const end = Math.min(Math.round(centre + radius * spread), sourceLength);
  const weights: number[] = [];
  for (let source = first; source < end; source++) {
    const distance = Math.abs(source + 0.5 - centre) / spread;
    weights.push(distance < radius ? weigh(distance) : 0);
  }
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  return { first, weights: new Int32Array(weights.map((weight) => Math.round((weight / total) * ONE))) };
}

function blendAcross(source: Uint8Array, taps: readonly Taps[], into: Uint8ClampedArray): void {
  for (let x = 0; x < taps.length; x++) {
    const { first, weights } = taps[x]!;
    let red = ONE / 2;
    let green = ONE / 2;
    let blue = ONE / 2;
    for (let tap = 0, at = 3 * first; tap < weights.length; tap++, at += 3) {
      const weight = weights[tap]!;
      red += weight * source[at]!;
      green += weight * source[at + 1]!;
      blue += weight * source[at + 2]!;
    }
    into[3 * x] = red >> FRACTION_BITS;
    into[3 * x + 1] = green >> FRACTION_BITS;
    into[3 * x + 2] = blue >> FRACTION_BITS;
  }
}

/** `rows` starts with the row of the first weight. */
function blendDown(rows: Uint8ClampedArray, weights: Int32Array, into: Uint8ClampedArray): void {
  const stride = into.length;
  for (let x = 0; x < stride; x++) {
    let sum = ONE / 2;
    for (let tap = 0; tap < weights.length; tap++) sum += weights[tap]! * rows[tap * stride + x]!;
    into[x] = sum >> FRACTION_BITS;
  }
}
