import { SAMPLE_RATE, WINDOW_SAMPLES } from "./log-mel.js";

/** How far from a window's end a cut may fall. */
const SEARCHED_SAMPLES = 5 * SAMPLE_RATE;
/** Longer than the closure of a consonant, so that the quietest such stretch lies between words. */
const PAUSE_SAMPLES = SAMPLE_RATE / 5;

/** Views of a recording that each fit a window, cut where it is quietest so that no word is split. */
export function* splitWindows(samples: Float32Array): Generator<Float32Array> {
  let start = 0;
  while (samples.length - start > WINDOW_SAMPLES) {
    const searchFrom = start + WINDOW_SAMPLES - SEARCHED_SAMPLES;
    const cut = searchFrom + quietestPoint(samples.subarray(searchFrom, searchFrom + SEARCHED_SAMPLES));
    yield samples.subarray(start, cut);
    start = cut;
  }
  yield samples.subarray(start);
}

/** The middle of the pause with the least energy; of equals, the last. */
function quietestPoint(samples: Float32Array): number {
  // Relative to the first pause, which is all that comparing needs.
  let energy = 0;
  let least = 0;
  let bestEnd = PAUSE_SAMPLES;
  for (let index = PAUSE_SAMPLES; index < samples.length; index++) {
    energy += samples[index]! ** 2 - samples[index - PAUSE_SAMPLES]! ** 2;
    if (energy > least) continue;
    least = energy;
    bestEnd = index + 1;
  }
  return bestEnd - PAUSE_SAMPLES / 2;
}
