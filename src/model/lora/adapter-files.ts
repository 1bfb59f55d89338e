import { stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import type { ProgressListener } from "../../common/progress.js";
import { Code, invalid, StatorError } from "../../common/stator-error.js";
import { markWhile } from "../../common/use-mark.js";
import { type FileSource, fileSize, folderSource } from "../hub/checkpoint-files.js";
import type { HubSource } from "../hub/hub-source.js";
import { type ModelReference, parseModelReference } from "../hub/model-reference.js";
import { RepoCache } from "../hub/repo-cache.js";
import { expandHome, readHubSettings } from "../hub/settings.js";
import { openSnapshot } from "../hub/snapshot.js";

export const ADAPTER_CONFIG = "adapter_config.json";
export const ADAPTER_WEIGHTS = "adapter_model.safetensors";
const FILES = [ADAPTER_CONFIG, ADAPTER_WEIGHTS];

/** Gives the folder of `path` (a folder, a hub id, or `id@revision`), and downloads what is missing. */
export async function openAdapter(path: string, maxBytes: number, onProgress?: ProgressListener): Promise<string> {
  const checkSize = (bytes: number): void => {
    if (bytes > maxBytes) throw tooLarge(bytes, maxBytes);
  };
  const require = async (source: FileSource | HubSource): Promise<void> => {
    if ("survey" in source) checkSize((await source.survey(FILES)).disk.bytes);
    const [absent] = await source.provide(FILES);
    if (absent) throw lacking(absent);
  };
  let directory = resolve(expandHome(path));
  if ((await stat(directory).catch(() => undefined))?.isDirectory()) {
    await require(folderSource(directory));
  } else {
    const [reference, settings] = [referenceOf(path), readHubSettings()];
    const config = { name: ADAPTER_CONFIG, lacking: () => lacking(ADAPTER_CONFIG) };
    ({ directory } = await markWhile(new RepoCache(settings.cacheDirectory, reference.id).useMarkPath, () =>
      openSnapshot(reference, settings, { weights: true, require, config, onProgress }),
    ));
  }
  const sizes = await Promise.all(FILES.map((name) => fileSize(join(directory, name))));
  checkSize(sizes[0]! + sizes[1]!);
  return directory;
}

function lacking(file: string): StatorError {
  return new StatorError(Code.FailedPrecondition, `it has no ${file}, which PEFT's save_pretrained writes`);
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
