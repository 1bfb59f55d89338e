import { randomUUID } from "node:crypto";
import { copyFile, link, lstat, mkdir, readFile, rename, rm, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join, relative } from "node:path";
import { fileSize } from "./checkpoint-files.js";
import { isCommit } from "./model-reference.js";

const FOLDER_PREFIX = "models--";

/**
 * One model's part of the cache, in the layout of Python's `huggingface_hub`. Every entry appears whole or not at all.
 *
 *     blobs/<etag>                 a file's content
 *     snapshots/<commit>/<name>    a link to a blob
 *     .no_exist/<commit>/<name>    says that the commit has no such file
 *     refs/<branch or tag>         the commit that it last pointed to
 */
export class RepoCache {
  readonly root: string;
  private readonly locks: string;

  constructor(cacheDirectory: string, id: string) {
    const folder = FOLDER_PREFIX + id.replace("/", "--");
    this.root = join(cacheDirectory, folder);
    this.locks = join(cacheDirectory, ".locks", folder);
  }

  /** The id of the model that has a folder of this name in the cache. Undefined for any other name. */
  static idOf(folder: string): string | undefined {
    return (folder.startsWith(FOLDER_PREFIX) && folder.slice(FOLDER_PREFIX.length).replace("--", "/")) || undefined;
  }

  /** The model whose snapshot `directory` is, if it is one. */
  static around(directory: string): RepoCache | undefined {
    const root = dirname(dirname(directory));
    const id = basename(dirname(directory)) === "snapshots" && RepoCache.idOf(basename(root));
    return id ? new RepoCache(dirname(root), id) : undefined;
  }

  get useMarkPath(): string {
    return join(this.locks, "in-use.stator.lock");
  }

  get snapshotsPath(): string {
    return join(this.root, "snapshots");
  }

  snapshotPath(commit: string): string {
    return join(this.snapshotsPath, commit);
  }

  blobPath(etag: string): string {
    return join(this.root, "blobs", etag);
  }

  /** Not Python's `<etag>.incomplete`: on Linux its kind of lock and ours do not see each other. */
  partialPath(etag: string): string {
    return `${this.blobPath(etag)}.stator.incomplete`;
  }

  lockPath(etag: string): string {
    return join(this.locks, `${etag}.stator.lock`);
  }

  async state(commit: string, name: string): Promise<"cached" | "absent" | "unknown"> {
    if ((await fileSize(join(this.snapshotPath(commit), name))) !== undefined) return "cached";
    return (await fileSize(this.absenceMarkPath(commit, name))) === undefined ? "unknown" : "absent";
  }

  async readRef(revision: string): Promise<string | undefined> {
    const commit = (await readFile(join(this.root, "refs", revision), "utf8").catch(() => "")).trim();
    return isCommit(commit) ? commit : undefined;
  }

  async writeRef(revision: string, commit: string): Promise<void> {
    await this.publish(join(this.root, "refs", revision), (draft) => writeFile(draft, commit)).catch(unlessReadOnly);
  }

  async markAbsent(commit: string, name: string): Promise<void> {
    await this.publish(this.absenceMarkPath(commit, name), (draft) => writeFile(draft, "")).catch(unlessReadOnly);
  }

  /** Makes a blob appear in a snapshot. Windows without developer mode has no symlinks, and exFAT no links at all. */
  async addToSnapshot(commit: string, name: string, etag: string): Promise<void> {
    const blob = this.blobPath(etag);
    const path = join(this.snapshotPath(commit), name);
    await this.publish(path, (draft) =>
      symlink(relative(dirname(path), blob), draft, "file")
        .catch(() => link(blob, draft))
        .catch(() => copyFile(blob, draft)),
    );
  }

  /** Removes every revision. Of a folder that is a link to another place, only the link goes. */
  async remove(): Promise<void> {
    if ((await lstat(this.root)).isDirectory()) {
      // In one step, since a snapshot that had lost only its chat template would pass for complete.
      await rename(this.snapshotsPath, join(this.root, `${randomUUID()}.tmp`)).catch((error) => {
        if (error.code !== "ENOENT") throw error;
      });
    }
    await rm(this.root, { recursive: true, force: true });
  }

  private absenceMarkPath(commit: string, name: string): string {
    return join(this.root, ".no_exist", commit, name);
  }

  /** Drafts lie outside refs/ and snapshots/, where Python would take one left by a crash for an entry. */
  private async publish(path: string, create: (draft: string) => Promise<void>): Promise<void> {
    const draft = join(this.root, `${randomUUID()}.tmp`);
    await mkdir(dirname(path), { recursive: true });
    try {
      await create(draft);
      await rename(draft, path);
    } finally {
      await rm(draft, { force: true });
    }
  }
}

/** Refs and marks only save later requests, so a read-only cache that has the files works without them. */
function unlessReadOnly(error: NodeJS.ErrnoException): void {
  if (error.code !== "EROFS" && error.code !== "EACCES" && error.code !== "EPERM") throw error;
}
