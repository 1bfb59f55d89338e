// A process says that it uses a model by a shared lock on an empty file, and whoever removes the model takes that lock
// alone. The kernel frees a dead process's locks, so no mark is ever stale.
import { closeSync, constants, mkdirSync, openSync } from "node:fs";
import { dirname } from "node:path";
import { lockWithin } from "./file-lock.js";

const { O_CREAT, O_RDONLY, O_RDWR } = constants;
/** For the caller to read the small files that it has opened. */
const LINGER_MS = 30_000;
const REMOVAL_WAIT_MS = 3_600_000;
/** Outlasts another process's look at the mark. */
const REMOVER_WAIT_MS = 200;

const lifelong = new Map<string, Promise<unknown>>();
let keepsAll = false;

/** Waits for any removal that has begun. */
export async function markForLife(path: string): Promise<void> {
  if (!lifelong.has(path)) lifelong.set(path, share(path));
  await lifelong.get(path);
}

/** For a look at a model's small files. A gateway or a supervisor outlives the models that it has looked at. */
export async function markWhile<T>(path: string, work: () => Promise<T>): Promise<T> {
  if (keepsAll || lifelong.has(path)) return markForLife(path).then(work);
  const fd = await share(path);
  try {
    return await work();
  } finally {
    if (fd !== undefined) setTimeout(closeSync, LINGER_MS, fd).unref();
  }
}

/** For a process that serves a model, and so uses whatever it opens, even if an outside engine reads the weights. */
export function keepMarksForLife(): void {
  keepsAll = true;
}

/** False also where it cannot tell, as in a read-only cache. It writes nothing. */
export async function isMarked(path: string): Promise<boolean> {
  let fd: number | undefined;
  try {
    fd = openSync(path, O_RDWR);
    return !(await lockWithin(fd, 0));
  } catch {
    return false;
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

/** Runs `work` while no process can take these marks. Undefined, with nothing run, if a process has one. */
export async function whileUnmarked<T>(paths: Iterable<string>, work: () => Promise<T>): Promise<T | undefined> {
  const held: number[] = [];
  try {
    for (const path of new Set(paths)) {
      held.push(openMark(path, O_RDWR));
      if (!(await lockWithin(held.at(-1)!, REMOVER_WAIT_MS))) return undefined;
    }
    return await work();
  } finally {
    for (const fd of held) closeSync(fd);
  }
}

/** Undefined in a read-only cache that lacks the file, and where there are no locks. The model must open all the same. */
async function share(path: string): Promise<number | undefined> {
  let fd: number | undefined;
  try {
    // Reading is enough for a shared lock, so a container that mounts the host's cache read-only is seen too.
    fd = openMark(path, O_RDONLY);
    if (await lockWithin(fd, REMOVAL_WAIT_MS, { shared: true })) return fd;
  } catch {}
  if (fd !== undefined) closeSync(fd);
  return undefined;
}

/** A bare descriptor, since a `FileHandle` closes once nothing refers to it. */
function openMark(path: string, access: number): number {
  mkdirSync(dirname(path), { recursive: true });
  return openSync(path, access | O_CREAT);
}
