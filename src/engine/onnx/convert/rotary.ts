// Tables with a row for each position, by which attention rotates and scales.
import { isDeepStrictEqual } from "node:util";
import type { AttentionSpec, DecoderSpec, Rope } from "../../../model/decoder-spec.js";
import type { ComputedTable } from "./weight-layout.js";

/** Each that the model has, once. */
export function positionTables(spec: DecoderSpec): ComputedTable[] {
  const tables = spec.layers.flatMap(({ attention }) =>
    attention ? [...rotaryTables(spec, attention), ...queryScales(spec, attention)] : [],
  );
  return [...new Map(tables.map((table) => [table.name, table])).values()];
}

/** The cosines and the sines by which a layer rotates queries and keys, or none. Layers with one rope share them. */
export function rotaryTables(
  { architecture, layers }: DecoderSpec,
  { rope, headSize }: AttentionSpec,
): ComputedTable[] {
  if (!rope) return [];
  const { contextLength } = architecture;
  const first = layers.findIndex(
    ({ attention }) => attention?.headSize === headSize && isDeepStrictEqual(attention.rope, rope),
  );
  const frequencies = rotaryFrequencies(rope, rope.dimensions ?? headSize, contextLength);
  return (["cos", "sin"] as const).map((wave) => ({
    name: `rotary.${first}.${wave}`,
    shape: [contextLength, frequencies.length],
    rows: (start, end) => rotaryRows(Math[wave], rope.amplitude ?? 1, frequencies, start, end),
  }));
}

/** The one table of a layer's `queryGrowth`, or none. */
export function queryScales({ architecture }: DecoderSpec, { queryGrowth }: AttentionSpec): ComputedTable[] {
  if (!queryGrowth) return [];
  const { beta, period } = queryGrowth;
  const rows = (start: number, end: number): Float32Array =>
    Float32Array.from({ length: end - start }, (_, row) => 1 + beta * Math.log1p(Math.floor((start + row) / period)));
  return [{ name: `query_scales.${beta}.${period}`, shape: [architecture.contextLength, 1], rows }];
}

/**
 * Radians per position for each pair of dimensions.
 * Rounds to 32 bits where `transformers` does, since far positions multiply any difference.
 */
function rotaryFrequencies(rope: Rope, dimensions: number, contextLength: number): Float32Array {
  const { theta, turningPairs = dimensions, linear, llama3, yarn, longRope } = rope;
  return Float32Array.from({ length: dimensions / 2 }, (_, pair) => {
    if (pair >= turningPairs) return 0;
    const period = Math.fround(theta ** Math.fround((2 * pair) / dimensions));
    const frequency = Math.fround(1 / period);
    if (linear) return frequency / linear.factor;
    if (llama3) return blended(frequency, llama3.factor, keptByLlama3(llama3, frequency));
    if (yarn) return blended(frequency, yarn.factor, keptByYarn(yarn, theta, dimensions, pair));
    if (!longRope) return frequency;
    // Keys are cached, so the factors cannot change as a sequence grows. They follow the longest that it may get.
    const factors = contextLength > longRope.originalContextLength ? longRope.longFactors : longRope.shortFactors;
    return 1 / Math.fround(Math.fround(factors[pair]!) * period);
  });
}

/** Llama 3 and YaRN slow the waves that are long next to the original context, keep the short ones, and blend between. */
function blended(frequency: number, factor: number, kept: number): number {
  if (kept >= 1) return frequency;
  return kept <= 0 ? frequency / factor : frequency * (kept + (1 - kept) / factor);
}

function keptByLlama3(llama3: NonNullable<Rope["llama3"]>, frequency: number): number {
  const { lowFrequencyFactor: low, highFrequencyFactor: high, originalContextLength } = llama3;
  const turns = (originalContextLength * frequency) / (2 * Math.PI);
  return turns >= high ? 1 : (turns - low) / (high - low);
}

function keptByYarn(yarn: NonNullable<Rope["yarn"]>, theta: number, dimensions: number, pair: number): number {
  const { originalContextLength, betaFast, betaSlow, truncate } = yarn;
  const pairTurning = (turns: number): number =>
    (dimensions * Math.log(originalContextLength / (2 * Math.PI * turns))) / (2 * Math.log(theta));
  const [fast, slow] = [pairTurning(betaFast), pairTurning(betaSlow)];
  const first = Math.max(truncate ? Math.floor(fast) : fast, 0);
  const last = Math.min(truncate ? Math.ceil(slow) : slow, dimensions - 1);
  return 1 - (pair - first) / (last - first || 0.001);
}

/** The rows of the cosine or sine table for positions from `start` up to `end`. */
function rotaryRows(
  wave: (angle: number) => number,
  amplitude: number,
  frequencies: Float32Array,
  start: number,
  end: number,
): Float32Array {
  const rows = new Float32Array((end - start) * frequencies.length);
  let index = 0;
  for (let position = start; position < end; position++) {
    for (const frequency of frequencies) rows[index++] = amplitude * wave(Math.fround(position * frequency));
  }
  return rows;
}
