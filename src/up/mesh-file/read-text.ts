import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import { decodeText } from "../../common/decode-text.js";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";

const MAX_BYTES = 128 * 1024;
const REASONS: Record<string, string> = { ENOENT: "there is no such file", EISDIR: "it is a folder" };

export async function readText(path: string): Promise<string> {
  const refuse = (reason: string, cause?: unknown): StatorError =>
    new StatorError(Code.InvalidArgument, `cannot read the mesh file ${path}: ${reason}`, { cause });
  // A stream, since a pipe has no size to ask for. `end` is inclusive.
  const bytes = await buffer(createReadStream(path, { end: MAX_BYTES })).catch((cause) => {
    throw refuse(REASONS[cause.code] ?? messageOf(cause), cause);
  });
  if (bytes.length > MAX_BYTES) throw refuse(`it is larger than ${MAX_BYTES / 1024} KiB`);
  const text = decodeText(bytes);
  if (text.includes("\0")) throw refuse("it is not text in UTF-8 or UTF-16");
  return text;
}
