import { open, rm } from "node:fs/promises";
import type { Response } from "undici";
import { fileSize } from "./checkpoint-files.js";
import { TransientError } from "./retry.js";
import { discard, type HubTransport } from "./transport.js";

/** A file's bytes from `start` on. */
export interface FileRest {
  start: number;
  chunks: AsyncIterable<Uint8Array>;
}

/** A large file on a server. */
export interface Resumable {
  name: string;
  size: number;
  read(offset: number): Promise<FileRest>;
  /** Repeats an attempt that fails for now. `progress` is how many bytes have come so far. */
  retry(attempt: () => Promise<void>, progress: () => number): Promise<void>;
  isIntact(path: string): Promise<boolean>;
  onWritten(bytes: number): void;
}

/** Completes the file at `partial`, going on from what it has. False, with the file removed, if it never is intact. */
export async function fetchVerified(file: Resumable, partial: string): Promise<boolean> {
  // A second round, because the bad bytes may be those that an earlier run left.
  for (let round = 0; round < 2; round++) {
    await fetchRest(file, partial);
    if ((await fileSize(partial)) === file.size && (await file.isIntact(partial))) return true;
    await rm(partial);
  }
  return false;
}

/** Asks for a file from `offset` on. A server that will not give that range gives the whole. */
export async function readFrom(
  offset: number,
  get: (headers: Record<string, string>) => Promise<Response>,
  transport: HubTransport,
  refusal: (response: Response) => Error,
): Promise<FileRest> {
  const response = await get(offset > 0 ? { range: `bytes=${offset}-` } : {});
  const resumed = response.status === 206 && response.headers.get("content-range")?.startsWith(`bytes ${offset}-`);
  if (resumed || response.status === 200) return { start: resumed ? offset : 0, chunks: transport.readBody(response) };
  await discard(response);
  if (offset > 0 && (response.status === 206 || response.status === 416)) return readFrom(0, get, transport, refusal);
  throw refusal(response);
}

/** Appends to `partial` until it has the file's size or more. */
async function fetchRest(file: Resumable, partial: string): Promise<void> {
  let written = (await fileSize(partial)) ?? 0;
  const attempt = async (): Promise<void> => {
    const { start, chunks } = written < file.size ? await file.read(written) : { start: written, chunks: [] };
    const output = await open(partial, start === 0 ? "w" : "a");
    written = start;
    try {
      for await (const chunk of chunks) {
        await output.appendFile(chunk);
        written += chunk.length;
        if (written > file.size) return;
        file.onWritten(written);
      }
      if (written < file.size) throw new TransientError(`${file.name} ended after ${written} of ${file.size} bytes`);
      // Otherwise a power cut could leave a file that has its final name but not its content.
      await output.sync();
    } finally {
      await output.close();
    }
  };
  await file.retry(attempt, () => written);
}
