import { mkdir, open, readdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { z } from "zod";
import { withFileLock } from "../../../common/file-lock.js";

/** Raise it with any change to the graph, the quantizer or the files, so that older conversions are not reused. */
export const FORMAT_VERSION = 3;
const MANIFEST_FILE = "manifest.json";

const Manifest = z.object({
  source: z.string(),
  fingerprint: z.string(),
  /** The size of each file, by name. */
  files: z.record(z.string(), z.number()),
});

export interface CacheEntry {
  directory: string;
  fingerprint: string;
}

/**
 * Gives the entry called `name` if it is whole and was made from `source`. Otherwise replaces it: `build` fills an
 * empty folder and gives its fingerprint. Of several processes that want the same entry, one builds and the rest wait.
 */
export async function cachedConversion(
  name: string,
  source: string,
  build: (directory: string) => Promise<string>,
): Promise<CacheEntry> {
  const directory = join(cacheRoot(), "models", `v${FORMAT_VERSION}`, name);
  // Looking before locking lets a read-only cache serve.
  const entry = await readEntry(directory, source);
  if (entry) return entry;
  await mkdir(dirname(directory), { recursive: true });
  return withFileLock(
    `${directory}.lock`,
    async () => (await readEntry(directory, source)) ?? writeEntry(directory, source, build),
  );
}

function cacheRoot(): string {
  const { STATOR_CACHE, XDG_CACHE_HOME } = process.env;
  return resolve(STATOR_CACHE || join(XDG_CACHE_HOME || join(homedir(), ".cache"), "stator"));
}

async function readEntry(directory: string, source: string): Promise<CacheEntry | undefined> {
  try {
    const manifest = Manifest.parse(JSON.parse(await readFile(join(directory, MANIFEST_FILE), "utf8")));
    if (manifest.source !== source) return undefined;
    for (const [file, size] of Object.entries(manifest.files)) {
      if ((await stat(join(directory, file))).size !== size) return undefined;
    }
    return { directory, fingerprint: manifest.fingerprint };
  } catch {
    // Absent or damaged: either way the cure is to build it.
    return undefined;
  }
}

async function writeEntry(
  directory: string,
  source: string,
  build: (directory: string) => Promise<string>,
): Promise<CacheEntry> {
  // One fixed name, so that each attempt clears what a killed one left.
  const partial = `${directory}.partial`;
  await remove(partial);
  await mkdir(partial);
  try {
    const manifest: z.infer<typeof Manifest> = { source, fingerprint: await build(partial), files: {} };
    for (const file of await readdir(partial)) manifest.files[file] = await flush(join(partial, file));
    await writeFile(join(partial, MANIFEST_FILE), `${JSON.stringify(manifest, undefined, 2)}\n`);
    await remove(directory);
    await rename(partial, directory);
    return { directory, fingerprint: manifest.fingerprint };
  } finally {
    await remove(partial);
  }
}

/** Gives the file's size. Without the flush, a power cut could leave a file of the right size and the wrong bytes. */
async function flush(path: string): Promise<number> {
  const file = await open(path, "r+");
  try {
    await file.sync();
    return (await file.stat()).size;
  } finally {
    await file.close();
  }
}

function remove(directory: string): Promise<void> {
  return rm(directory, { recursive: true, force: true });
}
