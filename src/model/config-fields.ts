import { join } from "node:path";
import { isJsonObject } from "../common/json.js";
import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import { readJsonObject } from "./json-object.js";

export type Config = Record<string, unknown>;

const MAX_SIZE = 2 ** 20;
export const MAX_LAYERS = 1024;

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

/** Refuses each of these options unless it is null, absent, or has the one value that we implement. */
export function requireNeutral(config: Config, neutralValues: Config): void {
  for (const [field, neutral] of Object.entries(neutralValues)) {
    if ((config[field] ?? neutral) === neutral) continue;
    throw unsupported(field, config[field], neutral === null ? "it must be absent" : `it must be ${quote(neutral)}`);
  }
}

/** The key in `table` of the model that a config describes: by its class if it names one, else by its `model_type`. */
export function identify<Type extends string>(
  config: Config,
  table: Record<Type, { className: string }>,
): Type | undefined {
  const className = classNameOf(config);
  return (Object.keys(table) as Type[]).find((type) =>
    className == null ? type === config.model_type : table[type].className === className,
  );
}

/** The refusal of a config that `identify` does not know. */
export function unknownModel(config: Config, remedy: string): StatorError {
  const className = classNameOf(config);
  if (className == null) return unsupported("model_type", config.model_type, remedy);
  return unsupported("architectures", className, remedy);
}

function classNameOf({ architectures }: Config): unknown {
  return Array.isArray(architectures) ? architectures[0] : architectures;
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
