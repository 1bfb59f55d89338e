import type { ProgressListener } from "../../common/progress.js";
import type { FileSource } from "./checkpoint-files.js";
import { Download } from "./download.js";
import type { HubClient, Patience, RemoteFile } from "./hub-client.js";
import type { RepoCache } from "./repo-cache.js";

const LOOKUPS_AT_ONCE = 8;

/** The files of one commit. A commit never changes, so the hub is asked only what the cache cannot tell. */
export function hubSource(
  client: HubClient,
  cache: RepoCache,
  commit: string,
  patience: Patience,
  onProgress: ProgressListener | undefined,
): FileSource {
  async function lookUp(name: string): Promise<RemoteFile | "cached" | "absent"> {
    const state = await cache.state(commit, name);
    if (state !== "unknown") return state;
    const file = await client.describe(commit, name, patience);
    if (file === undefined) await cache.markAbsent(commit, name);
    return file ?? "absent";
  }

  return {
    directory: cache.snapshotPath(commit),
    async provide(names) {
      const absent: string[] = [];
      for (let first = 0; first < names.length; first += LOOKUPS_AT_ONCE) {
        const found = await Promise.all(names.slice(first, first + LOOKUPS_AT_ONCE).map(lookUp));
        for (const [index, file] of found.entries()) {
          if (file === "absent") absent.push(names[first + index]!);
          else if (file !== "cached") await new Download(client, cache, file, onProgress).run();
        }
      }
      return absent;
    },
  };
}
