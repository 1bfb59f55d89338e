import { Code, quote, StatorError } from "../../common/stator-error.js";

const field = "json_schema";
const MAX_PATH_LENGTH = 200;

export function tooComplex(reason: string): StatorError {
  return new StatorError(Code.InvalidArgument, `${field} is too complex to compile: ${reason}`, { field });
}

/** `path` is a JSON pointer to the schema that has the keyword. */
export function malformed(path: string, keyword: string, rule: string, value: unknown): StatorError {
  const message = `${field} keyword ${keyword} at ${show(path)} ${rule}, got ${quote(value)}`;
  return new StatorError(Code.InvalidArgument, message, { field });
}

export function unenforced(path: string, keyword: string, when = ""): StatorError {
  const message = `${field} keyword ${keyword} at ${show(path)} is not supported ${when}`;
  return new StatorError(Code.Unimplemented, message.trimEnd(), { field });
}

function show(path: string): string {
  return JSON.stringify(path.length > MAX_PATH_LENGTH ? `…${path.slice(-MAX_PATH_LENGTH)}` : path);
}
