import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Code, messageOf, StatorError } from "../common/stator-error.js";

/** The files of a checkpoint that say how text becomes tokens. Only the first is required. */
export const TEXT_FILE_NAMES = [
  "tokenizer.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "chat_template.jinja",
  "chat_template.json",
] as const;

/** Contents by file name. Bytes rather than paths, since a gateway gets them from a worker over the network. */
export type TextFiles = ReadonlyMap<string, Uint8Array>;

/** Changes whenever the files do. */
export function digestOf(files: TextFiles): string {
  const hash = createHash("sha256");
  for (const [name, bytes] of files) hash.update(`${name} ${bytes.length}\n`).update(bytes);
  return hash.digest("hex").slice(0, 32);
}

/** Reads those of `TEXT_FILE_NAMES` that `directory` has. */
export async function readTextFiles(directory: string): Promise<TextFiles> {
  const files = new Map<string, Uint8Array>();
  for (const name of TEXT_FILE_NAMES) {
    const bytes = await readIfPresent(join(directory, name));
    if (bytes) files.set(name, bytes);
  }
  if (!files.has("tokenizer.json")) {
    throw new StatorError(
      Code.NotFound,
      `${directory} has no tokenizer.json; saving the tokenizer again with transformers' save_pretrained writes one`,
    );
  }
  return files;
}

async function readIfPresent(path: string): Promise<Uint8Array | undefined> {
  try {
    return await readFile(path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw new StatorError(Code.FailedPrecondition, `Cannot read ${path}: ${messageOf(error)}`, { cause: error });
  }
}
