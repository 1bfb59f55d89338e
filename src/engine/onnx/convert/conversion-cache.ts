import { access, constants, mkdir, open, readdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { z } from "zod";
import { cacheFolder } from "../../../common/cache-folder.js";
import { withFileLock } from "../../../common/file-lock.js";
import { Code, messageOf, StatorError } from "../../../common/stator-error.js";
import { markForLife } from "../../../common/use-mark.js";
import { startXxh3 } from "../../../common/xxhash.js";
import { parseEntryName } from "./entry-name.js";

/** Raise it with any change to the graph, the quantizer or the files, so that older conversions are not reused. */
export const FORMAT_VERSION = 3;
const MANIFEST_FILE = "manifest.json";
const READ_BYTES = 2 ** 20;

const Manifest = z.object({
  source: z.string(),
  /** A hub id or a folder, for `stator models`. The first release wrote none, and ignores it. */
  model: z.string().optional(),
  fingerprint: z.string(),
  /** The size of each file, by name. */
  files: z.record(z.string(), z.number()),
  /** Of the fingerprint and the files. The first release wrote none, and ignores it. */
  checksum: z.string().optional(),
});
type Manifest = z.infer<typeof Manifest>;

export interface CacheEntry {
  directory: string;
  fingerprint: string;
}

export interface Converter {
  /** The hub id or the folder that it converts. */
  readonly model?: string;
  /** Fills an empty folder, and gives its fingerprint. */
  build(directory: string): Promise<string>;
  /** For an entry without a checksum: whether it holds what `build` would write. Throws if it cannot tell. */
  matches(entry: CacheEntry): Promise<boolean>;
  warn(message: string): void;
}

type Finding =
  { state: "absent" } | { state: "damaged"; problem: string } | { state: "intact" | "unchecked"; manifest: Manifest };

/**
 * Gives the entry called `name` if it is intact and was made from `source`, and otherwise builds it anew. Of several
 * processes that want the same entry, one builds and the rest wait.
 */
export async function cachedConversion(name: string, source: string, converter: Converter): Promise<CacheEntry> {
  const directory = entryPath(name);
  await markForLife(useMarkPath(parseEntryName(name).origin));
  // Looking before locking lets a read-only cache serve, and lets workers read side by side.
  const found = await inspect(directory, source);
  if (found.state === "intact") return { directory, fingerprint: found.manifest.fingerprint };
  if (found.state !== "absent" && !(await canLock(directory))) {
    if (found.state === "damaged") {
      throw new StatorError(Code.DataLoss, `${directory} is damaged, and is read-only: ${found.problem}`);
    }
    converter.warn(`${directory} has no checksum and is read-only, so it is used unchecked`);
    return { directory, fingerprint: found.manifest.fingerprint };
  }
  return withFileLock(`${directory}.lock`, async () => {
    let finding = await inspect(directory, source);
    if (finding.state === "unchecked") finding = await addChecksum(directory, finding.manifest, converter);
    if ("manifest" in finding) return { directory, fingerprint: finding.manifest.fingerprint };
    if (finding.state === "damaged") {
      converter.warn(`${directory} is damaged, so it is converted again: ${finding.problem}`);
      // First, since the disk may not have room for both.
      await remove(directory);
    }
    return writeEntry(directory, source, converter);
  });
}

/** Whether the entry is there or is being built, whatever its state. */
export async function hasEntry(name: string): Promise<boolean> {
  return (await exists(`${entryPath(name)}.partial`)) || exists(entryPath(name));
}

/** Whether the entry was made from `source`. Its files are not checked. */
export async function isMadeFrom(name: string, source: string): Promise<boolean> {
  const manifest = await readManifest(entryPath(name)).catch(() => undefined);
  return manifest?.source === source;
}

/** The hub id or the folder that an entry was made from, if it says. */
export async function modelOfEntry(directory: string): Promise<string | undefined> {
  return (await readManifest(directory).catch(() => undefined))?.model;
}

/** It holds a folder of entries for each format version. */
export function conversionsFolder(): string {
  return join(cacheFolder(), "models");
}

export function entriesFolder(): string {
  return join(conversionsFolder(), `v${FORMAT_VERSION}`);
}

/** One mark stands for all that is made from a checkpoint's folder. */
export function useMarkPath(origin: string): string {
  return join(conversionsFolder(), "in-use", `${origin}.lock`);
}

const entryPath = (name: string): string => join(entriesFolder(), name);

/** An entry that was made from another source counts as absent. */
async function inspect(directory: string, source: string): Promise<Finding> {
  if (!(await exists(directory))) return { state: "absent" };
  const manifest = await readManifest(directory).catch(() => undefined);
  if (!manifest) return { state: "damaged", problem: `${MANIFEST_FILE} cannot be read` };
  if (manifest.source !== source) return { state: "absent" };
  try {
    for (const [file, recorded] of Object.entries(manifest.files)) {
      const { size } = await stat(join(directory, file));
      if (size !== recorded) return { state: "damaged", problem: `${file} has ${size} bytes of ${recorded}` };
    }
    if (manifest.checksum === undefined) return { state: "unchecked", manifest };
    if (manifest.checksum === (await checksumOf(directory, manifest))) return { state: "intact", manifest };
    return { state: "damaged", problem: "its checksum does not match" };
  } catch (error) {
    // That the hash's library is missing says nothing about the files.
    if (error instanceof StatorError) throw error;
    return { state: "damaged", problem: messageOf(error) };
  }
}

/** A checksum of the bytes as they are would vouch for any damage that they have, so they are checked first. */
async function addChecksum(directory: string, old: Manifest, converter: Converter): Promise<Finding> {
  try {
    const matches = await converter.matches({ directory, fingerprint: old.fingerprint });
    if (!matches) return { state: "damaged", problem: "it differs from what its checkpoint gives" };
    return { state: "intact", manifest: await writeManifest(directory, old) };
  } catch (error) {
    converter.warn(`${directory} has no checksum and cannot be given one, so it is used as it is: ${messageOf(error)}`);
    return { state: "unchecked", manifest: old };
  }
}

async function writeEntry(directory: string, source: string, converter: Converter): Promise<CacheEntry> {
  // One fixed name, so that each attempt clears what a killed one left.
  const partial = `${directory}.partial`;
  await remove(partial);
  await mkdir(partial);
  try {
    const manifest: Manifest = {
      source,
      model: converter.model,
      fingerprint: await converter.build(partial),
      files: {},
    };
    for (const file of await readdir(partial)) manifest.files[file] = await flush(join(partial, file));
    await writeManifest(partial, manifest);
    await remove(directory);
    await rename(partial, directory);
    return { directory, fingerprint: manifest.fingerprint };
  } finally {
    await remove(partial);
  }
}

async function readManifest(directory: string): Promise<Manifest> {
  return Manifest.parse(JSON.parse(await readFile(join(directory, MANIFEST_FILE), "utf8")));
}

/** Adds the checksum. The file is replaced in one step, since others read it without the lock. */
async function writeManifest(directory: string, contents: Manifest): Promise<Manifest> {
  const manifest = { ...contents, checksum: await checksumOf(directory, contents) };
  const path = join(directory, MANIFEST_FILE);
  await writeFile(`${path}.new`, `${JSON.stringify(manifest, undefined, 2)}\n`);
  await rename(`${path}.new`, path);
  return manifest;
}

async function checksumOf(directory: string, { fingerprint, files }: Manifest): Promise<string> {
  const hash = startXxh3().update(fingerprint);
  const buffer = Buffer.allocUnsafe(READ_BYTES);
  for (const name of Object.keys(files).sort()) {
    const file = await open(join(directory, name));
    try {
      for (let read = await file.read(buffer); read.bytesRead > 0; read = await file.read(buffer)) {
        hash.update(buffer.subarray(0, read.bytesRead));
      }
    } finally {
      await file.close();
    }
  }
  return `xxh3:${hash.digest().toString(16).padStart(16, "0")}`;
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

const exists = (path: string): Promise<boolean> => allows(path, constants.F_OK);

/** False in a cache that is mounted read-only, or that another user made. */
async function canLock(directory: string): Promise<boolean> {
  const lock = `${directory}.lock`;
  return allows((await exists(lock)) ? lock : dirname(directory), constants.W_OK);
}

function allows(path: string, mode: number): Promise<boolean> {
  return access(path, mode).then(
    () => true,
    () => false,
  );
}

function remove(directory: string): Promise<void> {
  return rm(directory, { recursive: true, force: true });
}
