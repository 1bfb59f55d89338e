import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { z } from "zod";
import { Code, messageOf, orFail, StatorError } from "../common/stator-error.js";
import type { GetTokenizerFilesResponse } from "../gen/stator/v1/model_file_pb.js";
import { openCheckpoint } from "../model/checkpoint.js";

/** The files of a checkpoint that say how text becomes tokens. Only the first is required. */
export const TEXT_FILE_NAMES = [
  "tokenizer.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "chat_template.jinja",
  "chat_template.json",
  "additional_chat_templates/tool_use.jinja",
  "config.json",
] as const;
type TextFileName = (typeof TEXT_FILE_NAMES)[number];

const MAX_RECEIVED_BYTES = 128 * 1024 * 1024;

/** Contents by file name. Bytes rather than paths, since a gateway gets them from a worker over the network. */
export type TextFiles = ReadonlyMap<string, Uint8Array>;

/** Changes whenever the tokenizer's own files do. The model's config is not one of those. */
export function digestOf(files: TextFiles): string {
  const hash = createHash("sha256");
  for (const [name, bytes] of files) {
    if (name !== "config.json") hash.update(`${name} ${bytes.length}\n`).update(bytes);
  }
  return hash.digest("hex").slice(0, 32);
}

/** Reads those of `TEXT_FILE_NAMES` that `directory` has. */
export async function readTextFiles(directory: string): Promise<TextFiles> {
  const files = new Map<string, Uint8Array>();
  for (const name of TEXT_FILE_NAMES) {
    // It matters only to a LlamaTokenizer, which transformers builds differently for some types of model.
    if (name === "config.json" && !decodeTextFile(files, "tokenizer_config.json")?.includes('"LlamaTokenizer'))
      continue;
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

/** The files of a model on the hub, without its weights. */
export async function hubTextFiles(hubId: string): Promise<TextFiles> {
  return readTextFiles((await openCheckpoint(hubId, { weights: false, hubOnly: true })).directory);
}

/** Joins the pieces in which ModelFileService sends the files. `sender` is for errors. */
export async function receiveTextFiles(
  stream: AsyncIterable<GetTokenizerFilesResponse>,
  sender: string,
): Promise<TextFiles> {
  const pieces = new Map<string, Uint8Array[]>(TEXT_FILE_NAMES.map((name) => [name, []]));
  let size = 0;
  for await (const { name, data } of stream) {
    size += name.length + data.length;
    if (size > MAX_RECEIVED_BYTES) throw new Error(`${sender} sent more than ${MAX_RECEIVED_BYTES} bytes`);
    pieces.get(name)?.push(data);
  }
  return new Map([...pieces].filter(([, data]) => data.length > 0).map(([name, data]) => [name, Buffer.concat(data)]));
}

/** The file as a string, or undefined if the model has none. */
export function decodeTextFile(files: TextFiles, name: TextFileName): string | undefined {
  const bytes = files.get(name);
  return bytes && new TextDecoder().decode(bytes);
}

/** Parses a JSON file against `schema`. A file that the model lacks reads as `{}`. */
export function parseTextFile<T>(files: TextFiles, name: TextFileName, schema: z.ZodType<T>): T {
  return orMalformed(name, () => {
    const result = schema.safeParse(JSON.parse(decodeTextFile(files, name) ?? "{}"));
    if (result.success) return result.data;
    const { path, message } = result.error.issues[0]!;
    throw new Error(path.length > 0 ? `${path.join(".")}: ${message}` : message);
  });
}

/** Blames the file for whatever `read` throws. */
export function orMalformed<T>(name: TextFileName, read: () => T): T {
  return orFail(Code.FailedPrecondition, `The model's ${name} is malformed`, read);
}
