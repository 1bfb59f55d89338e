import { splitPairs } from "../../common/comma-list.js";
import { Code, quote, StatorError } from "../../common/stator-error.js";

/** So many names and digests fit in a worker's record. */
export const MAX_ADAPTERS = 64;
const MAX_PATH_LENGTH = 4096;
const NAME = /^\w[\w.:@+-]*(\/\w[\w.:@+-]*)*$/;
const MAX_NAME_LENGTH = 128;

export interface AdapterSource {
  name: string;
  /** A folder, a hub id, or `id@revision`. */
  path: string;
}

/** Reads "NAME=PATH,NAME=PATH". Check it with `faultInAdapters` first. */
export function parseAdapters(list = ""): AdapterSource[] {
  return splitPairs(list).map(([name, path]) => ({ name, path }));
}

/** The rule that a list breaks, if any. */
export function faultInAdapters(list: string): string | undefined {
  const sources = parseAdapters(list);
  if (sources.length > MAX_ADAPTERS) return `must have at most ${MAX_ADAPTERS} adapters`;
  for (const [index, { name, path }] of sources.entries()) {
    if (!name || !path) return "must be NAME=PATH, such as sql=./adapters/sql";
    const fault = faultInSource({ name, path });
    if (fault) return `has a ${fault.field} that ${fault.rule}`;
    if (sources.findIndex((other) => other.name === name) < index) return `must give ${quote(name)} only once`;
  }
  return undefined;
}

export function faultInSource({ name, path }: AdapterSource): { field: keyof AdapterSource; rule: string } | undefined {
  if (name.length > MAX_NAME_LENGTH || !NAME.test(name))
    return {
      field: "name",
      rule: `must be 1 to ${MAX_NAME_LENGTH} letters and digits, with any of _ . : @ + - / inside`,
    };
  if (path === "" || path.length > MAX_PATH_LENGTH)
    return { field: "path", rule: `must have 1 to ${MAX_PATH_LENGTH} characters` };
  return undefined;
}

export function noSuchAdapter(name: string): StatorError {
  return new StatorError(Code.NotFound, `there is no adapter ${quote(name)}`, { field: "name" });
}
