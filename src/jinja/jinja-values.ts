import { Environment } from "@huggingface/jinja";
import { PythonNumber } from "./python-json.js";

/** A value as the library's interpreter holds it. */
export interface JinjaValue {
  type: string;
  value: unknown;
}

function converted(value: unknown): JinjaValue {
  return new Environment().set("value", value);
}

/** The library does not export its classes of value, so each is taken from an example. */
function makerLike(example: unknown): (value: unknown) => JinjaValue {
  const Class = converted(example).constructor as new (value: unknown) => JinjaValue;
  return (value) => new Class(value);
}

const [stringOf, integerOf, floatOf, listOf, dictOf] = ["", 1, 0.5, [], {}].map(makerLike);
const CONSTANTS = new Map<unknown, JinjaValue>([true, false, null, undefined].map((key) => [key, converted(key)]));

/** As the library's own conversion, but it also takes what `parsePythonObject` gives. */
export function toJinja(value: unknown): JinjaValue {
  if (typeof value === "string") return stringOf!(value);
  if (typeof value !== "object" || value === null) return CONSTANTS.get(value) ?? converted(value);
  if (Array.isArray(value)) return listOf!(value.map(toJinja));
  if (value instanceof PythonNumber) {
    return Object.assign((value.isFloat ? floatOf : integerOf)!(value.value), { toString: () => value.text });
  }
  const entries = new Map<string, JinjaValue>();
  for (const [key, item] of value instanceof Map ? value : Object.entries(value)) entries.set(key, toJinja(item));
  return dictOf!(entries);
}

/** The options of Python's `json.dumps` that transformers lets a template set. */
export interface DumpOptions {
  indent?: number | undefined;
  separators?: readonly string[] | undefined;
  sortKeys?: boolean;
  ensureAscii?: boolean;
}

/** Writes a value as `json.dumps` does. */
export function dumpJson(root: JinjaValue, { indent, separators, sortKeys, ensureAscii }: DumpOptions = {}): string {
  const [comma = indent === undefined ? ", " : ",", colon = ": "] = separators ?? [];
  const lineAt = (depth: number): string => (indent === undefined ? "" : `\n${" ".repeat(indent * depth)}`);
  const enclose = (open: string, items: string[], close: string, depth: number): string =>
    items.length === 0
      ? open + close
      : open + lineAt(depth + 1) + items.join(comma + lineAt(depth + 1)) + lineAt(depth) + close;
  const dump = (item: JinjaValue, depth: number): string => {
    const { value } = item;
    if (typeof value === "number") return item.toString();
    if (Array.isArray(value)) {
      const items = value.map((child) => dump(child, depth + 1));
      return enclose("[", items, "]", depth);
    }
    if (!(value instanceof Map)) return JSON.stringify(value) ?? "null";
    const keys = sortKeys ? [...value.keys()].sort() : [...value.keys()];
    const members = keys.map((key) => JSON.stringify(key) + colon + dump(value.get(key), depth + 1));
    return enclose("{", members, "}", depth);
  };
  const json = dump(root, 0);
  if (!ensureAscii) return json;
  return json.replace(/[\x7f-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
