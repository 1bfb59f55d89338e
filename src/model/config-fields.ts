import { join } from "node:path";
import { isJsonObject } from "../common/json.js";
import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import { readJsonObject } from "./json-object.js";

export type Config = Record<string, unknown>;

const MAX_SIZE = 2 ** 20;

/** Parses one of a checkpoint's JSON files, and names it in any refusal. */
export async function parseConfigFile<T>(directory: string, file: string, parse: (config: Config) => T): Promise<T> {
  const path = join(directory, file);
  const config = await readJsonObject(path);
  try {
    return parse(config);
  } catch (error) {
    if (!(error instanceof StatorError)) throw error;
    throw new StatorError(error.code, `${path}: ${error.message}`, { field: error.field });
  }
}

/** Parses a nested object, empty if it is absent, so that a refusal gives its field's full name. */
export function parseSection<T>(config: Config, field: string, parse: (section: Config) => T): T {
  const section = config[field] ?? {};
  if (!isJsonObject(section)) throw invalid(field, "must be an object", section);
  try {
    return parse(section);
  } catch (error) {
    if (!(error instanceof StatorError)) throw error;
    throw new StatorError(error.code, `${field}.${error.message}`, { field: `${field}.${error.field}` });
  }
}

/** Refuses an option unless it is null, absent, or the one value that we implement. */
export function requireNeutral(config: Config, field: string, neutral: unknown): void {
  if ((config[field] ?? neutral) === neutral) return;
  throw unsupported(field, config[field], neutral === null ? "it must be absent" : `it must be ${quote(neutral)}`);
}

export function size(config: Config, field: string, fallback?: number, limit: number = MAX_SIZE): number {
  const value = config[field] ?? fallback;
  if (typeof value === "number" && Number.isInteger(value) && value >= 1 && value <= limit) return value;
  throw invalid(field, `must be an integer from 1 to ${limit}`, value);
}

export function positive(config: Config, field: string, fallback?: number): number {
  const value = config[field] ?? fallback;
  if (typeof value === "number" && Number.isFinite(value) && value > 0) return value;
  throw invalid(field, "must be a positive number", value);
}

export function flag(config: Config, field: string, fallback = false): boolean {
  const value = config[field] ?? fallback;
  if (typeof value === "boolean") return value;
  throw invalid(field, "must be true or false", value);
}

export function choice<const T>(config: Config, field: string, choices: readonly T[], fallback?: T): T {
  const value = config[field] ?? fallback;
  if (choices.includes(value as T)) return value as T;
  throw unsupported(field, value, `it must be one of ${choices.map(quote).join(", ")}`);
}

export function unsupported(field: string, value: unknown, remedy: string): StatorError {
  return new StatorError(Code.Unimplemented, `${field} ${quote(value)} is not supported: ${remedy}`, { field });
}
