import { readFile, stat } from "node:fs/promises";
import { isJsonObject } from "../common/json.js";
import { Code, messageOf, quote, StatorError } from "../common/stator-error.js";

const MAX_FILE_BYTES = 64 * 2 ** 20;

/** Reads a file that holds one JSON object, with or without a byte order mark. */
export async function readJsonObject(path: string): Promise<Record<string, unknown>> {
  try {
    const { size } = await stat(path);
    if (size > MAX_FILE_BYTES) throw new Error(`it must be at most ${MAX_FILE_BYTES} bytes, got ${size}`);
    const value: unknown = JSON.parse(new TextDecoder().decode(await readFile(path)));
    if (!isJsonObject(value)) throw new Error(`it must hold a JSON object, got ${quote(value)}`);
    return value;
  } catch (cause) {
    throw new StatorError(Code.FailedPrecondition, `cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
}
