import type { Architecture, Rope } from "../../../model/decoder-spec.js";
import type { ComputedTable } from "./weight-layout.js";

/** The cosines and the sines by which attention rotates queries and keys, with a row for each position. */
export function rotaryTables({ rope, headSize, contextLength }: Architecture): ComputedTable[] {
  const frequencies = rotaryFrequencies(rope, headSize);
  return (["cos", "sin"] as const).map((wave) => ({
    name: `rotary.${wave}`,
    shape: [contextLength, frequencies.length],
    rows: (start, end) => rotaryRows(Math[wave], frequencies, start, end),
  }));
}

/**
 * Radians per position for each pair of a head's dimensions.
 * Rounds to 32 bits where `transformers` does, since far positions multiply any difference.
 */
function rotaryFrequencies({ theta, llama3 }: Rope, headSize: number): Float32Array {
  return Float32Array.from({ length: headSize / 2 }, (_, pair) => {
    const frequency = Math.fround(1 / Math.fround(theta ** Math.fround((2 * pair) / headSize)));
    if (!llama3) return frequency;
    // Llama 3 slows the waves that are long next to its original context, keeps the short ones, and blends between.
    const { factor, lowFrequencyFactor, highFrequencyFactor, originalContextLength } = llama3;
    const turns = (originalContextLength * frequency) / (2 * Math.PI);
    if (turns >= highFrequencyFactor) return frequency;
    if (turns <= lowFrequencyFactor) return frequency / factor;
    const kept = (turns - lowFrequencyFactor) / (highFrequencyFactor - lowFrequencyFactor);
    return frequency * (kept + (1 - kept) / factor);
  });
}

/** The rows of the cosine or sine table for positions from `start` up to `end`. */
function rotaryRows(
  wave: (angle: number) => number,
  frequencies: Float32Array,
  start: number,
  end: number,
): Float32Array {
  const rows = new Float32Array((end - start) * frequencies.length);
  let index = 0;
  for (let position = start; position < end; position++) {
    for (const frequency of frequencies) rows[index++] = wave(Math.fround(position * frequency));
  }
  return rows;
}
