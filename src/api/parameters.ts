// Finds the parameters of a body that Stator must refuse or ignore.
import { isJsonObject } from "../common/json.js";
import { quote, unsupported } from "../common/stator-error.js";

/** Parameters, each with the values that ask for nothing. Null always asks for nothing. */
export type NeutralValues = Record<string, string[]>;

export function checkRefusals(body: unknown, refused: NeutralValues): void {
  const [name] = askedFor(body, refused);
  if (name) throw unsupported(name, valueAt(body, name));
}

/** Those of the parameters to which the body gives a value that asks for something. */
export function askedFor(body: unknown, parameters: NeutralValues): string[] {
  return Object.keys(parameters).filter((name) => {
    const value = valueAt(body, name);
    return value != null && !parameters[name]!.includes(quote(value));
  });
}

/** Tells the client which of its parameters had no effect. */
export function ignoredHeaders(ignored: readonly string[]): Record<string, string> | undefined {
  return ignored.length > 0 ? { "x-stator-ignored": ignored.join(", ") } : undefined;
}

/** Every request is searched for every path, and the paths are the constants of the dialects. */
const splitPaths = new Map<string, string[]>();

/** The value at a path with dots, if there is one. */
export function valueAt(body: unknown, path: string): unknown {
  if (!splitPaths.has(path)) splitPaths.set(path, path.split("."));
  let value = body;
  for (const key of splitPaths.get(path)!) {
    // Nearly all are absent, and this finds that out sooner than reading the property does.
    if (!isJsonObject(value) || !Object.hasOwn(value, key)) return undefined;
    value = value[key];
  }
  return value;
}
