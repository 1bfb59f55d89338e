import type { z } from "zod";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import type { TEXT_FILE_NAMES, TextFiles } from "./text-files.js";

type TextFileName = (typeof TEXT_FILE_NAMES)[number];

/** The file as a string, or undefined if the model has none. */
export function decodeTextFile(files: TextFiles, name: TextFileName): string | undefined {
  const bytes = files.get(name);
  return bytes && new TextDecoder().decode(bytes);
}

/** Parses a JSON file against `schema`. A file that the model lacks reads as `{}`. */
export function parseTextFile<T>(files: TextFiles, name: TextFileName, schema: z.ZodType<T>): T {
  let json: unknown;
  try {
    json = JSON.parse(decodeTextFile(files, name) ?? "{}");
  } catch (error) {
    throw malformedFile(name, messageOf(error), error);
  }
  const result = schema.safeParse(json);
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0]!;
  throw malformedFile(name, path.length > 0 ? `${path.join(".")}: ${message}` : message);
}

export function malformedFile(name: TextFileName, reason: string, cause?: unknown): StatorError {
  return new StatorError(Code.FailedPrecondition, `The model's ${name} is malformed: ${reason}`, { cause });
}
