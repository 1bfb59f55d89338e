import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { isJsonObject } from "../common/json.js";
import { Code, invalid, messageOf, quote, StatorError } from "../common/stator-error.js";

export type ConfigValues = Record<string, unknown>;

const MAX_FILE_BYTES = 64 * 2 ** 20;
const MAX_SIZE = 2 ** 20;
export const MAX_LAYERS = 1024;

/** Reads a file that holds one JSON object, with or without a byte order mark. */
export async function readJsonObject(path: string): Promise<ConfigValues> {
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

/** Parses one of a checkpoint's JSON files, and names it in any refusal. */
export async function parseConfigFile<T>(directory: string, file: string, parse: (config: Config) => T): Promise<T> {
  const path = join(directory, file);
  const config = new Config(await readJsonObject(path));
  try {
    return parse(config);
  } catch (error) {
    if (!(error instanceof StatorError)) throw error;
    throw new StatorError(error.code, `${path}: ${error.message}`, { field: error.field });
  }
}

/** An object in a checkpoint's JSON files. Each reader checks a field, and refuses it by name. */
export class Config {
  constructor(readonly values: ConfigValues) {}

  withDefaults(defaults: ConfigValues): Config {
    const given = Object.entries(this.values).filter(([, value]) => value !== undefined);
    return new Config({ ...defaults, ...Object.fromEntries(given) });
  }

  /** Parses a nested object, empty if it is absent, so that a refusal gives its field's full name. */
  section<T>(field: string, parse: (section: Config) => T): T {
    const section = this.values[field] ?? {};
    if (!isJsonObject(section)) throw invalid(field, "must be an object", section);
    try {
      return parse(new Config(section));
    } catch (error) {
      if (!(error instanceof StatorError)) throw error;
      throw new StatorError(error.code, `${field}.${error.message}`, { field: `${field}.${error.field}` });
    }
  }

  /** Refuses each of these options unless it is null, absent, or has the one value that we implement. */
  requireNeutral(neutralValues: ConfigValues, except: readonly string[] = []): void {
    for (const [field, neutral] of Object.entries(neutralValues)) {
      if (except.includes(field)) continue;
      const value = this.values[field] ?? neutral;
      if (value !== neutral)
        throw unsupported(field, value, `it must be ${neutral === null ? "absent" : quote(neutral)}`);
    }
  }

  /** Refuses any other field, unless it is null. */
  requireOnly(fields: readonly string[]): void {
    this.requireNeutral(Object.fromEntries(Object.keys(this.values).map((field) => [field, null])), fields);
  }

  /** The key in `table` of the model that this describes: by its class if it names one, else by its `model_type`. */
  identify<Type extends string>(table: Record<Type, { className: string }>): Type | undefined {
    return (Object.keys(table) as Type[]).find((type) =>
      this.#className == null ? type === this.values.model_type : table[type].className === this.#className,
    );
  }

  /** The refusal of a model that `identify` does not know. */
  unknownModel(remedy: string): StatorError {
    if (this.#className == null) return unsupported("model_type", this.values.model_type, remedy);
    return unsupported("architectures", this.#className, remedy);
  }

  get #className(): unknown {
    return [this.values.architectures].flat()[0];
  }

  size(field: string, fallback?: number, limit: number = MAX_SIZE): number {
    const value = this.values[field] ?? fallback;
    if (typeof value === "number" && Number.isInteger(value) && value >= 1 && value <= limit) return value;
    throw invalid(field, `must be an integer from 1 to ${limit}`, value);
  }

  positive(field: string, fallback?: number): number {
    const value = this.values[field] ?? fallback;
    if (typeof value === "number" && Number.isFinite(value) && value > 0) return value;
    throw invalid(field, "must be a positive number", value);
  }

  /** Undefined if the field is absent, null or 0, each of which switches an option off. */
  optional(field: string): number | undefined {
    return (this.values[field] ?? 0) === 0 ? undefined : this.positive(field);
  }

  /** A list of this length, whose items `read` checks under names such as `field[2]`. Undefined if it is absent. */
  list<T>(field: string, length: number, read: (items: Config, item: string) => T): T[] | undefined {
    const list = this.values[field];
    if (list == null) return undefined;
    if (!Array.isArray(list) || list.length !== length) throw invalid(field, `must be a list of ${length} items`, list);
    return list.map((item, index) => read(new Config({ [`${field}[${index}]`]: item }), `${field}[${index}]`));
  }

  flag(field: string, fallback = false): boolean {
    const value = this.values[field] ?? fallback;
    if (typeof value === "boolean") return value;
    throw invalid(field, "must be true or false", value);
  }

  choice<const T>(field: string, choices: readonly T[], fallback?: T): T {
    const value = this.values[field] ?? fallback;
    if (choices.includes(value as T)) return value as T;
    throw unsupported(field, value, `it must be one of ${choices.map(quote).join(", ")}`);
  }
}

export function unsupported(field: string, value: unknown, remedy: string): StatorError {
  return new StatorError(Code.Unimplemented, `${field} ${quote(value)} is not supported: ${remedy}`, { field });
}
