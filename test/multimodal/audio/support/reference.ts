import { readFileSync } from "node:fs";

/** Some rows of a matrix, by index. */
type Rows = Record<string, number[]>;

interface Reference {
  mel: { melBins: number; samples: number; rows: Rows }[];
  whisper: { samples: number; tokens: number[]; states: Rows; logits: Rows }[];
  qwen2Audio: {
    samples: number;
    placeholders: number;
    before: number[];
    after: number[];
    embeddings: Rows;
    logits: Rows;
  }[];
  speech: { voice: string; spoken: string; heard: string }[];
  steered: { voice: string; spoken: string; language: string; prompt: string; heard: string }[];
}

export function readFixture<Contents>(name: string): Contents {
  return JSON.parse(readFileSync(new URL(`../../../fixtures/audio/${name}`, import.meta.url), "utf8"));
}

export const REFERENCE = readFixture<Reference>("reference.json");

/** NaN where `matrix` lacks a row. */
export function largestError(matrix: ArrayLike<number>, expected: Rows): number {
  const errors = Object.entries(expected).flatMap(([index, row]) =>
    row.map((value, column) => Math.abs(value - matrix[Number(index) * row.length + column]!)),
  );
  return Math.max(...errors);
}
