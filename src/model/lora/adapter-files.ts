import { stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import type { ProgressListener } from "../../common/progress.js";
import { Code, invalid, StatorError } from "../../common/stator-error.js";
import { type FileSource, fileSize, folderSource } from "../hub/checkpoint-files.js";
import type { Patience } from "../hub/hub-client.js";
import type { HubSource } from "../hub/hub-source.js";
import { type ModelReference, parseModelReference } from "../hub/model-reference.js";
import { expandHome, readHubSettings } from "../hub/settings.js";
import { openSnapshot } from "../hub/snapshot.js";

export const ADAPTER_CONFIG = "adapter_config.json";
export const ADAPTER_WEIGHTS = "adapter_model.safetensors";
const FILES = [ADAPTER_CONFIG, ADAPTER_WEIGHTS];

export interface OpenAdapterOptions {
  /** For its two files together. */
  maxBytes: number;
  patience?: Patience | undefined;
  onProgress?: ProgressListener | undefined;
}

/** Gives the folder of `path` (a folder, a hub id, or `id@revision`), and downloads what is missing. */
export async function openAdapter(path: string, options: OpenAdapterOptions): Promise<string> {
  const checkSize = (bytes: number): void => {
    if (bytes > options.maxBytes) throw tooLarge(bytes, options.maxBytes);
  };
  const require = async (source: FileSource | HubSource): Promise<void> => {
    if ("survey" in source) checkSize((await source.survey(FILES)).disk.bytes);
    const [lacking] = await source.provide(FILES);
    if (lacking)
      throw new StatorError(Code.FailedPrecondition, `it has no ${lacking}, which PEFT's save_pretrained writes`);
  };
  let directory = resolve(expandHome(path));
  if ((await stat(directory).catch(() => undefined))?.isDirectory()) await require(folderSource(directory));
  else
    ({ directory } = await openSnapshot(referenceOf(path), readHubSettings(), { ...options, weights: true, require }));
  const sizes = await Promise.all(FILES.map((name) => fileSize(join(directory, name))));
  checkSize(sizes[0]! + sizes[1]!);
  return directory;
}

export function tooLarge(bytes: number, maxBytes: number): StatorError {
  return invalid("the adapter", `must take at most ${maxBytes} bytes (--max-lora-size)`, bytes);
}

function referenceOf(path: string): ModelReference {
  try {
    return parseModelReference(path);
  } catch {
    throw invalid("path", "must be a folder on the worker's host, or a hub id", path);
  }
}
