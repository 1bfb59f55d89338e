import { constants, type FileHandle, open, realpath } from "node:fs/promises";
import { isAbsolute, relative, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { StatorError } from "../../common/stator-error.js";
import { refusal } from "../media.js";
import type { FetchPolicy } from "./fetch-policy.js";
import { readBounded, tooLarge } from "./size-limit.js";

export async function readFileUrl(url: URL, policy: FetchPolicy, signal: AbortSignal): Promise<Uint8Array> {
  const { fileRoot, maxBytes } = policy;
  if (!fileRoot) throw refusal("file: URLs are refused unless --media-root names the folder that they may read.");
  let file: FileHandle | undefined;
  try {
    file = await openUnder(fileRoot, fileURLToPath(url));
    const stats = await file.stat();
    if (!stats.isFile()) throw unreadable();
    if (stats.size > maxBytes) throw tooLarge(maxBytes);
    return await readBounded(file.createReadStream({ autoClose: false, signal }), maxBytes);
  } catch (error) {
    signal.throwIfAborted();
    throw error instanceof StatorError ? error : unreadable();
  } finally {
    await file?.close();
  }
}

async function openUnder(root: string, path: string): Promise<FileHandle> {
  const realPath = await realpath(path);
  const fromRoot = relative(await realpath(root), realPath);
  if (fromRoot.split(sep)[0] === ".." || isAbsolute(fromRoot)) throw unreadable();
  // Without O_NONBLOCK, opening a named pipe would wait for a writer forever.
  return open(realPath, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
}

/** One message for every cause, so that a request cannot learn which paths exist. */
function unreadable(): StatorError {
  return refusal("A file: URL must name a readable, regular file under the folder that --media-root sets.");
}
