import type { DiskUse } from "../../common/capacity.js";
import type { ProgressListener } from "../../common/progress.js";
import { Code, StatorError } from "../../common/stator-error.js";
import { type FileSource, folderSource, requireFiles, TOKENIZER_FILE } from "./checkpoint-files.js";
import { HubClient, type Patience } from "./hub-client.js";
import { hubSource } from "./hub-source.js";
import { isCommit, type ModelReference } from "./model-reference.js";
import { RepoCache } from "./repo-cache.js";
import { RateLimitError, TransientError } from "./retry.js";
import type { HubSettings } from "./settings.js";

export interface Snapshot {
  directory: string;
  commit: string;
}

export interface SnapshotOptions {
  /** Whether the safetensors weights are needed, or only the config, tokenizer and chat template. */
  weights: boolean;
  /** How long to try the hub when no cached copy can stand in. The default is "full". */
  patience?: Patience | undefined;
  onProgress?: ProgressListener | undefined;
  /** This and the next are for a repository that is not a checkpoint. It gets the files, or throws. */
  require?: ((source: FileSource) => Promise<void>) | undefined;
  config?: { name: string; lacking(id: string): StatorError } | undefined;
}

/** The answers that mean "the hub will not help now", as opposed to "this revision is unusable". */
const HUB_FAILURES = new Set([Code.Unavailable, Code.NotFound, Code.PermissionDenied, Code.Unauthenticated]);
const REUSE_COMMIT_MS = 60_000;

/** A worker opens a model for its config, then for its weights. One lookup serves both, so they get the same commit. */
let lastResolved: { key: string; commit: string; expiresAt: number } | undefined;

/** Brings the cache up to date with the hub, or settles for a complete cached copy when the hub cannot help. */
export async function openSnapshot(
  reference: ModelReference,
  settings: HubSettings,
  options: SnapshotOptions,
): Promise<Snapshot> {
  const key = JSON.stringify([settings.endpoint, settings.cacheDirectory, reference.id, reference.revision]);
  const recent = lastResolved?.key === key && Date.now() < lastResolved.expiresAt ? lastResolved.commit : undefined;
  const cache = new RepoCache(settings.cacheDirectory, reference.id);
  const client = new HubClient(reference, settings, options.onProgress, options.config);
  try {
    const commit = await refresh(client, cache, recent, options);
    if (commit !== recent) lastResolved = { key, commit, expiresAt: Date.now() + REUSE_COMMIT_MS };
    return { directory: cache.snapshotPath(commit), commit };
  } finally {
    await client.close();
  }
}

/** The room that a commit's weights will take, beyond what has arrived. Throws if the hub does not tell at once. */
export async function surveyWeights(id: string, commit: string, settings: HubSettings): Promise<DiskUse[]> {
  if (settings.offline) return [];
  const client = new HubClient({ id, revision: commit }, settings);
  const source = hubSource(client, new RepoCache(settings.cacheDirectory, id), commit, "brief", undefined);
  const uses: DiskUse[] = [];
  const provide = async (names: readonly string[]): Promise<string[]> => {
    if (!names.some((name) => name.endsWith(".safetensors"))) return source.provide(names);
    const { absent, disk } = await source.survey(names);
    if (disk.bytes > 0) uses.push(disk);
    return absent;
  };
  await requireFiles(id, { ...source, provide }, true).finally(() => client.close());
  return uses;
}

/** Returns the commit whose snapshot now holds the files. */
async function refresh(
  client: HubClient,
  cache: RepoCache,
  recent: string | undefined,
  options: SnapshotOptions,
): Promise<string> {
  const { reference, settings } = client;
  const { id, revision } = reference;
  const { patience = "full" } = options;
  const cached = isCommit(revision) ? revision : await cache.readRef(revision);
  const fallback = cached !== undefined && (await isComplete(cache, cached, options)) ? cached : undefined;
  if (settings.offline) {
    if (fallback === undefined) throw notCached(reference, settings);
    return fallback;
  }

  try {
    const known = isCommit(revision) ? revision : recent;
    const commit = known ?? (await client.resolveCommit(revision, fallback ? "brief" : patience));
    const source = hubSource(client, cache, commit, commit === fallback ? "brief" : patience, options.onProgress);
    await (options.require?.(source) ?? requireFiles(id, source, options.weights));
    // An offline start follows the ref, so do not move it from a commit with cached weights to one without.
    if (
      commit !== cached &&
      (options.weights || cached === undefined || !(await isComplete(cache, cached, { weights: true })))
    ) {
      await cache.writeRef(revision, commit);
    }
    return commit;
  } catch (thrown) {
    const error = thrown instanceof TransientError ? unreachable(reference, settings, thrown) : thrown;
    if (fallback !== undefined && error instanceof StatorError && HUB_FAILURES.has(error.code)) return fallback;
    throw error;
  }
}

/**
 * Python's `snapshot_download` does not record which files a commit lacks, so an optional file that is not there counts
 * as absent. The tokenizer is the exception: a snapshot without it is more likely one of which only the config was read.
 */
async function isComplete(cache: RepoCache, commit: string, { weights, require }: SnapshotOptions): Promise<boolean> {
  if (!require && (await cache.state(commit, TOKENIZER_FILE)) === "unknown") return false;
  const source = folderSource(cache.snapshotPath(commit));
  return (require?.(source) ?? requireFiles(commit, source, weights)).then(
    () => true,
    () => false,
  );
}

function notCached({ id, revision }: ModelReference, settings: HubSettings): StatorError {
  return new StatorError(
    Code.FailedPrecondition,
    `HF_HUB_OFFLINE is set and ${settings.cacheDirectory} has no complete copy of the model ${id} at ${revision}. ` +
      "Unset it to download the model, or give a folder.",
    { field: "model" },
  );
}

function unreachable({ id }: ModelReference, settings: HubSettings, cause: TransientError): StatorError {
  if (cause instanceof RateLimitError) {
    const when = cause.retryAfterMs > 0 ? `in ${Math.ceil(cause.retryAfterMs / 1000)} s` : "in 5 minutes";
    const advice = `Try again ${when}${settings.token ? "" : ", or set HF_TOKEN for a limit of your own"}`;
    const message = `Cannot download the model ${id}: ${settings.endpoint} is limiting requests (${cause.message}).`;
    return new StatorError(Code.Unavailable, `${message} ${advice}; what has arrived is kept.`, { cause });
  }
  return new StatorError(
    Code.Unavailable,
    `Cannot download the model ${id} from ${settings.endpoint}: ${cause.message}. ` +
      "Check the network, HF_ENDPOINT and HTTPS_PROXY, and try again; what has arrived is kept.",
    { cause },
  );
}
