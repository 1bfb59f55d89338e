import { readFile, stat } from "node:fs/promises";
import { pause } from "../common/abort.js";
import { decodeText } from "../common/decode-text.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import type { Logger } from "../telemetry/logger.js";

const POLL_MS = 500;
const MAX_FILE_BYTES = 4 * 1024 * 1024;

export interface WatchOptions {
  logger: Logger;
  /** Ends the watch. */
  signal: AbortSignal;
}

/**
 * Gives the files' texts to `apply` now, and again whenever they change. Only the first failure is thrown.
 * It polls by path, since a watch stays with the old file when Kubernetes swaps a symbolic link above it.
 */
export async function watchFiles(
  paths: readonly string[],
  apply: (texts: string[]) => void,
  { logger, signal }: WatchOptions,
): Promise<void> {
  const first = await Promise.all(paths.map(readSmallFile));
  apply(first);
  void follow();

  async function follow(): Promise<void> {
    for await (const reading of changesOf(paths, signal, first)) {
      try {
        if (reading instanceof Error) throw reading;
        apply(reading);
        logger.info({}, `reloaded ${paths.join(" and ")}`);
      } catch (error) {
        logger.warn({ cause: messageOf(error) }, `keeping the last good ${paths.join(" and ")}`);
      }
    }
  }
}

type Reading = string[] | Error;

/** Gives the files' texts each time that they have settled on other than `handled`. */
export async function* changesOf(
  paths: readonly string[],
  signal: AbortSignal,
  handled: Reading = [""],
): AsyncGenerator<Reading> {
  let previous = handled;
  for (await pause(POLL_MS, signal); !signal.aborted; await pause(POLL_MS, signal)) {
    const reading = await Promise.all(paths.map(readSmallFile)).catch((error: Error) => error);
    // Half a file can be valid, and a certificate can come before its key, so a change must be seen twice.
    const isSettled = isSame(reading, previous);
    previous = reading;
    if (!isSettled || isSame(reading, handled)) continue;
    handled = reading;
    yield reading;
  }
}

function isSame(a: Reading, b: Reading): boolean {
  if (a instanceof Error || b instanceof Error) return a instanceof Error && b instanceof Error;
  return a.every((text, index) => text === b[index]);
}

async function readSmallFile(path: string): Promise<string> {
  try {
    const facts = await stat(path);
    if (!facts.isFile()) throw new Error("it is not a regular file");
    if (facts.size > MAX_FILE_BYTES) throw new Error(`it must have at most ${MAX_FILE_BYTES} bytes, got ${facts.size}`);
    return decodeText(await readFile(path));
  } catch (cause) {
    // The path may be a secret's text, given by mistake, so it is not shown.
    if (/[\n{]|-----BEGIN/.test(path)) {
      throw new StatorError(Code.InvalidArgument, "cannot read a file: give its path, and not its text");
    }
    throw new StatorError(Code.InvalidArgument, `cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
}
