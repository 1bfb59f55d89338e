import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { mkdir, rename } from "node:fs/promises";
import { dirname } from "node:path";
import { withFileLock } from "../../common/file-lock.js";
import type { ProgressListener } from "../../common/progress.js";
import { Code, StatorError } from "../../common/stator-error.js";
import { fileSize } from "./checkpoint-files.js";
import type { HubClient, RemoteFile } from "./hub-client.js";
import type { RepoCache } from "./repo-cache.js";
import { fetchVerified, type Resumable } from "./resume.js";

const REPORT_INTERVAL_MS = 100;

/** Puts a file in its snapshot, verified. Of several processes that want it, one downloads and the others wait. */
export class Download {
  #lastReportAt: number | undefined;

  constructor(
    private readonly client: HubClient,
    private readonly cache: RepoCache,
    private readonly file: RemoteFile,
    private readonly onProgress: ProgressListener | undefined,
  ) {}

  async run(): Promise<void> {
    const { cache } = this;
    const { commit, name, etag, size } = this.file;
    const blob = cache.blobPath(etag);
    const partial = cache.partialPath(etag);

    const stopWatching = this.#watch(partial);
    await withFileLock(cache.lockPath(etag), async () => {
      stopWatching();
      if ((await fileSize(blob)) !== size) {
        this.#update(0);
        await mkdir(dirname(blob), { recursive: true });
        await this.#fetchVerified(partial);
        await rename(partial, blob);
      }
      if ((await cache.state(commit, name)) !== "cached") await cache.addToSnapshot(commit, name, etag);
    }).finally(stopWatching);
    // "Done" is said once, when the file is verified, and not for a file that was there all along.
    if (this.#lastReportAt !== undefined) this.#report(size);
  }

  async #fetchVerified(partial: string): Promise<void> {
    const { client, file } = this;
    const resumable: Resumable = {
      ...file,
      read: (offset) => client.read(file, offset),
      retry: (attempt, progress) => client.retry(attempt, progress),
      isIntact: (path) => isIntact(path, file),
      onWritten: (bytes) => this.#update(bytes),
    };
    if (await fetchVerified(resumable, partial)) return;
    throw new StatorError(
      Code.DataLoss,
      `${file.name} of the model ${client.reference.id} twice failed its size and checksum test. ` +
        `Try again, and check whether a proxy or a mirror alters what ${client.settings.endpoint} sends.`,
    );
  }

  /** Follows another process's download until the returned function is called. */
  #watch(partial: string): () => void {
    let watching = true;
    const timer = setInterval(async () => {
      const size = await fileSize(partial).catch(() => undefined);
      if (watching && size !== undefined) this.#update(size);
    }, REPORT_INTERVAL_MS);
    return () => {
      watching = false;
      clearInterval(timer);
    };
  }

  /** Reports at a pace that a terminal can follow. */
  #update(done: number): void {
    const due = this.#lastReportAt === undefined || performance.now() - this.#lastReportAt >= REPORT_INTERVAL_MS;
    if (due && done < this.file.size) this.#report(done);
  }

  #report(done: number): void {
    this.#lastReportAt = performance.now();
    const { name, size: total } = this.file;
    this.onProgress?.({ task: `Downloading ${this.client.reference.id}: ${name}`, done, total });
  }
}

async function isIntact(path: string, { etag, size }: RemoteFile): Promise<boolean> {
  // Some mirrors make up etags of their own, which leaves only the size to check.
  if (!/^([0-9a-f]{40}|[0-9a-f]{64})$/.test(etag)) return true;
  const hash = etag.length === 64 ? createHash("sha256") : createHash("sha1").update(`blob ${size}\0`);
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) hash.update(chunk);
  return hash.digest("hex") === etag;
}
