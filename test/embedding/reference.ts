import { readFileSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { expect, onTestFinished } from "vitest";
import type { Embedder, EmbedderOptions, EmbedderText } from "../../src/embedding/embedder.js";
import { loadEmbedder } from "../../src/embedding/load-embedder.js";
import type { Checkpoint } from "../../src/model/checkpoint.js";
import { encodeSafetensors, type TestTensor } from "../support/safetensors-writer.js";
import { tinyWeights } from "../support/tiny-checkpoint.js";

/** JSON files by their paths in a checkpoint. */
export type Files = Record<string, object>;

interface Reference {
  shapes: Record<string, Record<string, number[]>>;
  cases: { input: number[]; promptName: string | null; tokens: number; f32: string }[];
}

const readFixture = (path: string) => JSON.parse(readFileSync(new URL(`../fixtures/${path}`, import.meta.url), "utf8"));
const TINY: { common: Files; models: Record<string, Files> } = readFixture("embedding/tiny-models.json");
const COMMON: Files = { ...TINY.common, "tokenizer.json": readFixture("text/byte-level/tokenizer.json") };
const REFERENCE: Record<string, Reference> & { texts: string[] } = readFixture("embedding/reference.json");

export const TINY_MODELS = Object.keys(TINY.models);

/** Writes a two-layer model of `tiny-models.json`. `changes` replaces values in its files, or a whole list. */
export async function writeTinyEmbedder(
  directory: string,
  name: string,
  changes: Files = {},
  seed = 0,
): Promise<Checkpoint> {
  const write = async (file: string, data: string | Buffer): Promise<void> => {
    await mkdir(dirname(join(directory, file)), { recursive: true });
    await writeFile(join(directory, file), data);
  };
  const own = TINY.models[name]!;
  for (const [file, last] of Object.entries({ ...COMMON, ...own, ...changes })) {
    await write(file, JSON.stringify(Array.isArray(last) ? last : { ...COMMON[file], ...own[file], ...last }));
  }
  for (const [file, shapes] of Object.entries(REFERENCE[name]!.shapes)) {
    const tensors = new Map<string, TestTensor>();
    for (const [first, shape] of Object.entries(shapes)) {
      for (const tensor of [first, first.replace(".0.", ".1.")]) {
        const values = tinyWeights(tensor.toLowerCase(), shape[0]! * (shape[1] ?? 1), seed);
        tensors.set(tensor, { dtype: "F32", shape, values });
      }
    }
    await write(file, encodeSafetensors(tensors));
  }
  return { name, directory, revision: undefined };
}

/** It is closed when the test ends. */
export async function openEmbedder(checkpoint: Checkpoint, options: Partial<EmbedderOptions> = {}): Promise<Embedder> {
  const embedder = await loadEmbedder(checkpoint, { precision: "f32", threads: 1, ...options });
  onTestFinished(() => embedder.close());
  return embedder;
}

export interface Agreement {
  largestError: number;
  leastCosine: number;
}

/** Runs all of a model's cases as one batch, and compares with what sentence-transformers gave. */
export async function compareWithReference(embedder: Embedder, name: string): Promise<Agreement> {
  const { cases } = REFERENCE[name]!;
  const inputs = await Promise.all(
    cases.map(({ input, promptName }) => {
      const [query, document] = input.map((index) => REFERENCE.texts[index]!);
      const text: EmbedderText = document === undefined ? query! : { query: query!, document };
      return embedder.tokenize(text, { promptName: promptName ?? undefined, truncate: true });
    }),
  );
  expect(inputs.map(({ ids }) => ids.length)).toEqual(cases.map(({ tokens }) => tokens));
  const results = await embedder.run(inputs);
  const expected = cases.map(({ f32 }) => new Float32Array(Uint8Array.from(Buffer.from(f32, "base64")).buffer));
  expect(results.map(({ length }) => length)).toEqual(expected.map(({ length }) => length));
  expect(embedder.facts.dimensions).toBe(expected[0]!.length);
  return {
    largestError: Math.max(...results.map((result, index) => largestError(result, expected[index]!))),
    leastCosine:
      embedder.facts.kind === "rerank"
        ? cosine(joined(results), joined(expected))
        : Math.min(...results.map((result, index) => cosine(result, expected[index]!))),
  };
}

export function largestError(first: Float32Array, second: Float32Array): number {
  return Math.max(...first.map((value, index) => Math.abs(value - second[index]!)));
}

const joined = (scores: Float32Array[]): Float32Array => Float32Array.from(scores, ([score]) => score!);

function cosine(first: Float32Array, second: Float32Array): number {
  return (
    first.reduce((sum, value, index) => sum + value * second[index]!, 0) / Math.hypot(...first) / Math.hypot(...second)
  );
}
