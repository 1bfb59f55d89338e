import type { StatorError } from "../../common/stator-error.js";
import { refusal } from "../media.js";

/** Bounds the work of scaling, which the count of pixels does not: a picture one pixel wide is widened to a tile. */
const MAX_ASPECT_RATIO = 200;

export function checkSize({ width, height }: { width: number; height: number }, maxPixels: number): void {
  const refuse = (rule: string): StatorError => refusal(`The image is ${width} by ${height} pixels, but ${rule}.`);
  if (width * height > maxPixels) throw refuse(`the limit is ${maxPixels} pixels`);
  if (Math.max(width, height) > MAX_ASPECT_RATIO * Math.min(width, height)) {
    throw refuse(`one side may be at most ${MAX_ASPECT_RATIO} times the other`);
  }
}
