import { readFileSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Checkpoint } from "../../src/model/checkpoint.js";
import { encodeSafetensors, type TestTensor } from "./safetensors-writer.js";
import { addTinyTokenizer } from "./tiny-chat-model.js";
import { tinyWeights } from "./tiny-checkpoint.js";

const [header, ...cases] = readFileSync(new URL("../fixtures/families/reference.jsonl", import.meta.url), "utf8")
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line));

/** A tiny model of each family, as `make_reference.py` describes it, with its logits at `positions` of `tokens`. */
export const FAMILY_REFERENCE: { tokens: number[]; positions: number[] } = header;
export const FAMILY_MODELS: string[] = cases.map(({ model }) => model);
const KEPT_LOGITS = 48;

export function familyCase(name: string) {
  return structuredClone(cases.find(({ model }) => model === name));
}

/** `config` replaces values of the language model's, and `edit` changes the tensors before they are written. */
export async function writeFamilyCheckpoint(
  directory: string,
  name: string,
  { config: changes = {}, edit = (_: Map<string, TestTensor>) => {} } = {},
): Promise<Checkpoint> {
  const { config, tensors: listing } = familyCase(name);
  Object.assign(config.text_config ?? config, changes);
  const tensors = listedTensors(listing);
  edit(tensors);
  await mkdir(directory, { recursive: true });
  await writeFile(join(directory, "config.json"), JSON.stringify(config));
  await writeFile(join(directory, "model.safetensors"), encodeSafetensors(tensors));
  await addTinyTokenizer(directory);
  return { name, directory, revision: undefined };
}

/** Makes the tensors that the script's `listing` describes. `seed` goes before each name in the formula. */
export function listedTensors(listing: Record<string, string>, seed = ""): Map<string, TestTensor> {
  const tensors = new Map<string, TestTensor>();
  for (const [key, numbers] of Object.entries(listing)) {
    const [pattern, shape] = key.split(" ");
    for (const own of numbers.split(" ").map((each) => each.split("."))) {
      const tensor = pattern.replaceAll("#", () => own.shift());
      tensors.set(tensor, familyTensor(seed + tensor, shape.split("x").filter(Boolean).map(Number)));
    }
  }
  return tensors;
}

export function familyTensor(name: string, shape: number[]): TestTensor {
  const values = tinyWeights(
    name,
    shape.reduce((product, size) => product * size, 1),
    0,
  );
  if (!/_(blocks|scales)$/.test(name)) return { dtype: "BF16", shape, values };
  const bytes = values.map((value) => 512 * value + 128);
  return { dtype: "U8", shape, values: name.endsWith("_scales") ? bytes.map((byte) => 121 + (byte % 3)) : bytes };
}

/** The logits of `transformers` at each of the positions. Only the first of each row are kept. */
export function referenceLogits(name: string, field = "logits"): Float32Array[] {
  return decodeLogits(familyCase(name)[field]);
}

export function decodeLogits(base64: string): Float32Array[] {
  const all = new Float32Array(Uint8Array.from(Buffer.from(base64, "base64")).buffer);
  return Array.from({ length: all.length / KEPT_LOGITS }, (_, row) =>
    all.subarray(row * KEPT_LOGITS, (row + 1) * KEPT_LOGITS),
  );
}

export function largestDifference(actual: ArrayLike<number>, expected: Float32Array): number {
  return Math.max(...expected.map((logit, index) => Math.abs(logit - actual[index])));
}
