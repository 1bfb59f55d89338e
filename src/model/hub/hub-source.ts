import { type DiskUse, requireDisk } from "../../common/capacity.js";
import type { ProgressListener } from "../../common/progress.js";
import { type FileSource, fileSize } from "./checkpoint-files.js";
import { Download } from "./download.js";
import type { HubClient, Patience, RemoteFile } from "./hub-client.js";
import type { RepoCache } from "./repo-cache.js";

const LOOKUPS_AT_ONCE = 8;

interface Survey {
  absent: string[];
  /** The files that are not in the snapshot yet, and the room that the rest of them takes. */
  wanted: RemoteFile[];
  disk: DiskUse;
}

export interface HubSource extends FileSource {
  /** What `provide` would download. */
  survey(names: readonly string[]): Promise<Survey>;
}

/** The files of one commit. A commit never changes, so the hub is asked only what the cache cannot tell. */
export function hubSource(
  client: HubClient,
  cache: RepoCache,
  commit: string,
  patience: Patience,
  onProgress: ProgressListener | undefined,
): HubSource {
  async function lookUp(name: string): Promise<RemoteFile | "cached" | "absent"> {
    const state = await cache.state(commit, name);
    if (state !== "unknown") return state;
    const file = await client.describe(commit, name, patience);
    if (file === undefined) await cache.markAbsent(commit, name);
    return file ?? "absent";
  }

  async function survey(names: readonly string[]): Promise<Survey> {
    const [absent, wanted]: [string[], RemoteFile[]] = [[], []];
    for (let first = 0; first < names.length; first += LOOKUPS_AT_ONCE) {
      const found = await Promise.all(names.slice(first, first + LOOKUPS_AT_ONCE).map(lookUp));
      for (const [index, file] of found.entries()) {
        if (file === "absent") absent.push(names[first + index]!);
        else if (file !== "cached") wanted.push(file);
      }
    }
    let bytes = 0;
    for (const { etag, size } of wanted) {
      // In this order, since another process may rename the one to the other.
      const arrived = (await fileSize(cache.partialPath(etag))) ?? (await fileSize(cache.blobPath(etag))) ?? 0;
      bytes += Math.max(size - arrived, 0);
    }
    const [folder, purpose] = [client.settings.cacheDirectory, `to download ${client.reference.id}`];
    return { absent, wanted, disk: { folder, bytes, purpose, advice: "set HF_HUB_CACHE to a folder on another disk" } };
  }

  return {
    directory: cache.snapshotPath(commit),
    survey,
    async provide(names) {
      const { absent, wanted, disk } = await survey(names);
      await requireDisk([disk]);
      for (const file of wanted) await new Download(client, cache, file, onProgress).run();
      return absent;
    },
  };
}
