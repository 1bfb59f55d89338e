import { mkdir, open } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { nativeLibrary } from "./native.js";
import { Code, StatorError } from "./stator-error.js";

// Pinned to 1.5.0, which has no types of its own: 1.6.0 crashes Node 20 with a segmentation fault.
const locks = nativeLibrary<{ tryLock(fd: number, options?: { shared: boolean }): boolean }>("fs-native-extensions");

const POLL_MS = 50;
/** Long enough for the holder to download a large file over a slow line. */
const MAX_WAIT_HOURS = 12;

/**
 * Runs `work` while no other caller, in this process or another, holds the lock at `path`. Not re-entrant.
 *
 * The lock is the kernel's and belongs to the open file, so it needs no heartbeat: a busy holder keeps it and a dead
 * one loses it at once. The empty file stays, since removing it would let two callers lock two different files.
 */
export async function withFileLock<T>(path: string, work: () => Promise<T>): Promise<T> {
  // Before anything is written, in case the library is missing.
  locks();
  await mkdir(dirname(path), { recursive: true });
  const file = await open(path, "a+");
  try {
    if (!(await lockWithin(file.fd, MAX_WAIT_HOURS * 3_600_000))) {
      throw new StatorError(
        Code.DeadlineExceeded,
        `Waited ${MAX_WAIT_HOURS} hours for the lock ${path}. Stop the process that holds it and try again.`,
      );
    }
    return await work();
  } finally {
    await file.close();
  }
}

/** Locks an open file until it is closed. False if others have held it all that time. */
export async function lockWithin(fd: number, waitMs: number, { shared = false } = {}): Promise<boolean> {
  const deadline = performance.now() + waitMs;
  // A blocking wait would occupy one of the few I/O threads that a holder in this process needs to finish.
  while (!locks().tryLock(fd, { shared })) {
    if (performance.now() >= deadline) return false;
    await sleep(POLL_MS);
  }
  return true;
}
