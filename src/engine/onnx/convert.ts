import { createHash } from "node:crypto";
import { open, realpath, stat, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import type { ProgressListener } from "../../common/progress.js";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import { type Architecture, readArchitecture } from "../../model/architecture.js";
import type { Checkpoint } from "../../model/checkpoint.js";
import { weightFiles } from "../../model/safetensors.js";
import { matchTensors } from "./checkpoint-tensors.js";
import { cachedConversion, FORMAT_VERSION } from "./conversion-cache.js";
import { buildDecoderGraph, type WeightBits } from "./decoder-graph.js";
import { KV_LAYOUT, kvBytesPerToken } from "./kv-shape.js";
import { WEIGHTS_FILE, WeightWriter } from "./weight-writer.js";

export const PRECISIONS = ["f32", "q8", "q4"] as const;
export type Precision = (typeof PRECISIONS)[number];

const WEIGHT_BITS: Record<Precision, WeightBits> = {
  f32: { layers: 32, vocabulary: 32 },
  q8: { layers: 8, vocabulary: 8 },
  // An error in the head lands directly on a logit, so it keeps 8 bits.
  q4: { layers: 4, vocabulary: 8 },
};

export interface ConvertOptions {
  precision: Precision;
  onProgress?: ProgressListener | undefined;
}

/** Plain data, so that it can be posted to another thread. */
export interface ConvertedModel {
  graphPath: string;
  /** Equal wherever the weights, architecture, precision and KV layout are equal, and only there. */
  fingerprint: string;
  precision: Precision;
  architecture: Architecture;
  /** For one copy of a token. A runner holds two: one in the pool and one in its arena. */
  kvBytesPerToken: number;
}

/** Turns a checkpoint into an ONNX graph, or finds that done already without opening the weights. */
export async function convertCheckpoint(checkpoint: Checkpoint, options: ConvertOptions): Promise<ConvertedModel> {
  const { precision } = options;
  const architecture = await readArchitecture(checkpoint.directory);
  const files = await weightFiles(checkpoint.directory);
  try {
    const source = hash([architecture, await Promise.all(files.map((file) => fileStamp(file, checkpoint)))]);
    const { directory, fingerprint } = await cachedConversion(await entryName(checkpoint, precision), source, (into) =>
      writeModel(into, files, architecture, options),
    );
    const graphPath = join(directory, graphFile(fingerprint));
    return { graphPath, fingerprint, precision, architecture, kvBytesPerToken: kvBytesPerToken(architecture) };
  } catch (cause) {
    const code = cause instanceof StatorError ? cause.code : Code.Internal;
    const field = cause instanceof StatorError ? cause.field : undefined;
    throw new StatorError(code, `cannot convert ${checkpoint.name}: ${messageOf(cause)}`, { field, cause });
  }
}

/** Gives the fingerprint. */
async function writeModel(
  directory: string,
  files: readonly string[],
  architecture: Architecture,
  { precision, onProgress }: ConvertOptions,
): Promise<string> {
  const tensors = await matchTensors(files, architecture);
  const total = [...tensors.values()].reduce((sum, tensor) => sum + tensor.byteLength, 0);
  let done = 0;
  const file = await open(join(directory, WEIGHTS_FILE), "w");
  try {
    const weights = new WeightWriter(file, tensors, (bytes) => {
      done += bytes;
      onProgress?.({ task: `Converting to ${precision}`, done, total });
    });
    const graph = await buildDecoderGraph(architecture, weights, WEIGHT_BITS[precision]);
    const fingerprint = hash([FORMAT_VERSION, KV_LAYOUT, precision, architecture, weights.digest()]);
    await writeFile(join(directory, graphFile(fingerprint)), graph);
    return fingerprint;
  } finally {
    await file.close();
  }
}

/** Named for its content, so that a path handed out before the checkpoint was edited cannot load the new weights. */
function graphFile(fingerprint: string): string {
  return `${fingerprint}.onnx`;
}

/** One entry per folder and precision: converting an edited folder replaces the entry, and the cache does not grow. */
async function entryName(checkpoint: Checkpoint, precision: Precision): Promise<string> {
  const directory = await realpath(checkpoint.directory);
  const label = basename(checkpoint.revision === undefined ? directory : checkpoint.name);
  return `${label.replace(/[^\w.-]/g, "_").slice(0, 64)}-${hash(directory).slice(0, 12)}-${precision}`;
}

/** Changes whenever the file does. */
async function fileStamp(path: string, checkpoint: Checkpoint): Promise<string> {
  const { size, mtimeNs, ctimeNs } = await stat(path, { bigint: true });
  // A hub commit fixes the content, and leaving times out keeps a cache valid when it is copied into an image.
  // In a folder the change time catches tools that preserve the modification time.
  return `${basename(path)} ${size} ${checkpoint.revision ?? `${mtimeNs} ${ctimeNs}`}`;
}

function hash(value: unknown): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 32);
}
