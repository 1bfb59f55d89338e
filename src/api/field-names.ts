import { pathText, StatorError } from "../common/stator-error.js";

/**
 * What a client calls the fields of a `Start`. `[]` stands for any index, unless an entry gives the very indexes. An entry also renames the start of a longer
 * path, and one that ends in `.*` replaces all of it. The longest entry that fits is used.
 */
export type FieldNames = Record<string, string>;

/** The gateway's errors name the fields of a `Start`. Gives such an error in the client's words. */
export function renameField(error: unknown, names: FieldNames): unknown {
  if (!(error instanceof StatorError) || error.field === undefined) return error;
  const field = renamed(error.path, new Map(Object.entries(names))) ?? error.field;
  if (field === error.field) return error;
  const { message } = error;
  const rest = message.startsWith(error.field) ? message.slice(error.field.length) : `: ${message}`;
  return new StatorError(error.code, field + rest, {
    field,
    reason: error.reason,
    overflow: error.overflow,
    cause: error,
  });
}

function renamed(path: (string | number)[], names: Map<string, string>): string | undefined {
  const indexes = path.filter((step) => typeof step === "number");
  for (let length = path.length; length > 0; length--) {
    const exact = pathText(path.slice(0, length));
    for (const key of [exact, exact.replace(/\[\d+\]/g, "[]")]) {
      const name = names.get(key)?.replaceAll("[]", () => `[${indexes.shift()}]`);
      if (name) return pathText([name, ...path.slice(length)]);
      if (names.has(`${key}.*`)) return names.get(`${key}.*`);
    }
  }
  return undefined;
}
