// What the hub's cache and the cache of converted models hold, by model.
import type { Dirent } from "node:fs";
import { lstat, readdir, realpath } from "node:fs/promises";
import { join } from "node:path";
import { groupBy } from "../common/group-by.js";
import { conversionsFolder, modelOfEntry, useMarkPath } from "../engine/onnx/convert/conversion-cache.js";
import { type EntryName, originName, parseEntryName } from "../engine/onnx/convert/entry-name.js";
import { RepoCache } from "../model/hub/repo-cache.js";
import { readHubSettings } from "../model/hub/settings.js";

const PARTIAL = /\.partial$/;

export interface Download {
  cache: RepoCache;
  commits: string[];
  /** What the conversions of its snapshots are called, whether they were opened by id or as folders. */
  origins: string[];
}

export interface Conversion extends EntryName {
  path: string;
  isFinished: boolean;
}

export interface CachedModel {
  /** A hub id, a folder's path, or NAME-PATHHASH for conversions that do not say what they were made from. */
  name: string;
  download: Download | undefined;
  conversions: Conversion[];
}

/** In order of name. Every path in it comes from a listing of one of the caches. */
export async function cachedModels(): Promise<CachedModel[]> {
  const models = new Map<string, CachedModel>();
  const owners = new Map<string, string>();
  for (const [name, download] of await downloads()) {
    models.set(name, { name, download, conversions: [] });
    for (const origin of download.origins) owners.set(origin, name);
  }
  for (const [origin, group] of groupBy(await conversions(), (conversion) => conversion.origin)) {
    const name = owners.get(origin) ?? (await recordedName(group)) ?? origin;
    if (!models.has(name)) models.set(name, { name, download: undefined, conversions: [] });
    models.get(name)!.conversions.push(...group);
  }
  return [...models.values()].sort((a, b) => a.name.localeCompare(b.name, "en"));
}

/** The marks that a process which uses the model holds at least one of. */
export function marksOf({ download, conversions }: CachedModel): string[] {
  const origins = new Set(conversions.map(({ origin }) => origin));
  return [...(download ? [download.cache.useMarkPath] : []), ...[...origins].map(useMarkPath)];
}

export function foldersOf({ download, conversions }: CachedModel): string[] {
  return [...(download ? [download.cache.root] : []), ...conversions.map(({ path }) => path)];
}

/** The bytes of the files under `path`. It follows no link, and counts a file that has several names once. */
export async function sizeOf(path: string, seen = new Set<bigint>()): Promise<number> {
  const stats = await lstat(path, { bigint: true }).catch(unlessGone);
  if (stats?.isDirectory()) {
    let bytes = 0;
    for (const { name } of await entriesOf(path)) bytes += await sizeOf(join(path, name), seen);
    return bytes;
  }
  if (!stats?.isFile() || (stats.nlink > 1 && seen.has(stats.ino))) return 0;
  seen.add(stats.ino);
  return Number(stats.size);
}

/** Whether a file of it has yet to arrive whole, by Stator or by Python. */
export async function isUnfinished({ cache }: Download): Promise<boolean> {
  return (await entriesOf(cache.blobPath(""))).some(({ name }) => name.endsWith(".incomplete"));
}

async function downloads(): Promise<Map<string, Download>> {
  const { cacheDirectory } = readHubSettings();
  const found = new Map<string, Download>();
  for (const { name } of await foldersIn(cacheDirectory)) {
    const id = RepoCache.idOf(name);
    if (!id) continue;
    const cache = new RepoCache(cacheDirectory, id);
    const commits = (await foldersIn(cache.snapshotsPath)).map((snapshot) => snapshot.name);
    const origins: string[] = [];
    for (const commit of commits) {
      const directory = await realpath(cache.snapshotPath(commit)).catch(unlessGone);
      if (directory) origins.push(originName(directory, id), originName(directory, directory));
    }
    found.set(id, { cache, commits, origins });
  }
  return found;
}

async function conversions(): Promise<Conversion[]> {
  const found: Conversion[] = [];
  for (const version of await foldersIn(conversionsFolder())) {
    if (!/^v\d+$/.test(version.name)) continue;
    const folder = join(conversionsFolder(), version.name);
    for (const { name } of await foldersIn(folder)) {
      const entry = parseEntryName(name.replace(PARTIAL, ""));
      found.push({ ...entry, path: join(folder, name), isFinished: !PARTIAL.test(name) });
    }
  }
  return found;
}

async function recordedName(group: readonly Conversion[]): Promise<string | undefined> {
  return (await Promise.all(group.map(({ path }) => modelOfEntry(path)))).find(Boolean);
}

async function foldersIn(folder: string): Promise<Dirent[]> {
  return (await entriesOf(folder)).filter((entry) => entry.isDirectory() || entry.isSymbolicLink());
}

async function entriesOf(folder: string): Promise<Dirent[]> {
  return (await readdir(folder, { withFileTypes: true }).catch(unlessGone)) ?? [];
}

/** Workers rename and remove files while they are listed. */
function unlessGone(error: NodeJS.ErrnoException): undefined {
  if (error.code !== "ENOENT" && error.code !== "ENOTDIR") throw error;
}
