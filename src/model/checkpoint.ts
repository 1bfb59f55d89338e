import { realpath, stat } from "node:fs/promises";
import { basename, resolve } from "node:path";
import type { DiskUse } from "../common/capacity.js";
import { Code, messageOf, quote, StatorError } from "../common/stator-error.js";
import { markForLife, markWhile } from "../common/use-mark.js";
import { folderSource, requireFiles, UnusableModel } from "./hub/checkpoint-files.js";
import { parseModelReference } from "./hub/model-reference.js";
import { RepoCache } from "./hub/repo-cache.js";
import { expandHome, readHubSettings } from "./hub/settings.js";
import { openSnapshot, type SnapshotOptions, surveyWeights } from "./hub/snapshot.js";

/** A Hugging Face checkpoint on this machine's disk. */
export interface Checkpoint {
  /** The hub id without its revision, or the folder's own name. */
  name: string;
  /** An absolute path. */
  directory: string;
  /** The hub commit; undefined for a folder. */
  revision: string | undefined;
}

export interface OpenCheckpointOptions extends SnapshotOptions {
  /** For a name that came over the network, which must not lead to this machine's folders. */
  hubOnly?: boolean;
}

/** Finds `model` (a folder, a hub id, or `id@revision`) and downloads what is missing. A folder wins over an id. */
export async function openCheckpoint(model: string, options: OpenCheckpointOptions): Promise<Checkpoint> {
  try {
    const directory = resolve(expandHome(model));
    if (!options.hubOnly && model !== "" && (await isFolder(directory))) {
      const check = (): Promise<void> => requireFiles(model, folderSource(directory), options.weights);
      await using(RepoCache.around(await realpath(directory)), options, check);
      return { name: basename(directory), directory, revision: undefined };
    }
    const reference = parseModelReference(model);
    const settings = readHubSettings();
    const cache = new RepoCache(settings.cacheDirectory, reference.id);
    const snapshot = await using(cache, options, () => openSnapshot(reference, settings, options));
    return { name: reference.id, directory: snapshot.directory, revision: snapshot.commit };
  } catch (error) {
    if (error instanceof StatorError) throw error;
    throw new StatorError(
      Code.FailedPrecondition,
      `Cannot open the model ${quote(model)}: ${messageOf(error)}. ` +
        "Check the permissions and the free space there; HF_HUB_CACHE moves the download cache.",
      { cause: error },
    );
  }
}

/** Keeps `stator models rm` away from a download. */
async function using<T>(
  cache: RepoCache | undefined,
  { weights }: SnapshotOptions,
  work: () => Promise<T>,
): Promise<T> {
  if (!cache) return work();
  return weights ? markForLife(cache.useMarkPath).then(work) : markWhile(cache.useMarkPath, work);
}

/** The room that opening it with its weights would take. */
export async function missingWeights({ name, revision }: Checkpoint): Promise<DiskUse[]> {
  // The download meets the same failure, with more patience, and reports it.
  return revision === undefined ? [] : surveyWeights(name, revision, readHubSettings()).catch(() => []);
}

/** Refuses a checkpoint that is known to have no weights that Stator reads. It downloads none. */
export async function checkHasWeights({ name, directory, revision }: Checkpoint): Promise<void> {
  if (revision === undefined) return requireFiles(directory, folderSource(directory), true);
  await surveyWeights(name, revision, readHubSettings()).catch((error) => {
    if (error instanceof UnusableModel) throw error;
  });
}

async function isFolder(path: string): Promise<boolean> {
  const stats = await stat(path).catch(() => undefined);
  return stats?.isDirectory() ?? false;
}
