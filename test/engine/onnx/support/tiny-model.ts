import { readFileSync } from "node:fs";
import { onTestFinished, vi } from "vitest";
import { type ConvertedModel, convertCheckpoint, type Precision } from "../../../../src/engine/onnx/convert/convert.js";
import { DecoderSession } from "../../../../src/engine/onnx/cpu/decoder-session.js";
import { SequenceKv } from "../../../../src/engine/onnx/cpu/sequence-kv.js";
import { sequenceShapeOf } from "../../../../src/engine/onnx/kv-shape.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import { type TinyCheckpointOptions, writeTinyCheckpoint } from "../../../support/tiny-checkpoint.js";

/** What `transformers` gives each tiny model at `positions` of `tokens`. */
export const TINY_REFERENCE: { tokens: number[]; positions: number[]; cases: { model: string; logits: number[][] }[] } =
  JSON.parse(readFileSync(new URL("../../../fixtures/reference/tiny-logits.json", import.meta.url), "utf8"));

/** Points conversions at an empty cache until the test ends, and gives its path. */
export function useScratchCache(): string {
  const cache = scratchFolder();
  vi.stubEnv("STATOR_CACHE", cache);
  onTestFinished(() => void vi.unstubAllEnvs());
  return cache;
}

export async function convertTiny(
  options: TinyCheckpointOptions,
  precision: Precision = "f32",
): Promise<ConvertedModel> {
  useScratchCache();
  return convertCheckpoint(await writeTinyCheckpoint(scratchFolder(), options), { precision });
}

export function failOnWarning(message: string): never {
  throw new Error(`unexpected warning: ${message}`);
}

/** Feeds the reference tokens `chunkSize` at a time, and gives the logits at the reference positions. */
export async function tinyLogits(model: ConvertedModel, chunkSize: number, savedGraph?: string): Promise<number[][]> {
  const { tokens, positions } = TINY_REFERENCE;
  const session = new DecoderSession(model, { threads: 1, spin: false, savedGraph });
  onTestFinished(() => session.close());
  const kv = new SequenceKv(sequenceShapeOf(model.spec));
  const logits: number[][] = [];
  for (let start = 0; start < tokens.length; start += chunkSize) {
    const chunk = tokens.slice(start, start + chunkSize);
    const wanted = positions.map((position) => position - start).filter((index) => index >= 0 && index < chunk.length);
    const rows = session.forward({ rows: [{ kv, tokens: chunk }], wanted });
    logits.push(...rows.map((row) => [...row]));
  }
  return logits;
}

/** NaN if a logit is missing. */
export function largestError(actual: number[][], model: string): number {
  const expected = TINY_REFERENCE.cases.find((reference) => reference.model === model)!.logits.flat();
  const values = actual.flat();
  return Math.max(...expected.map((logit, index) => Math.abs(logit - values[index]!)));
}
