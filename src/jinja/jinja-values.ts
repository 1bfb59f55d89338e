import { PythonNumber } from "./python-json.js";

/** A Python value. A `number` is an int, `null` is None, a `Map` is a dict, and `undefined` is Jinja's Undefined. */
export type Value =
  undefined | null | boolean | number | string | PythonNumber | Value[] | Map<Value, Value> | Namespace | Callable;

export type Keywords = ReadonlyMap<string, Value>;
export type Callable = (args: Value[], keywords: Keywords) => Value;

export class Tuple extends Array<Value> {}

/** What filters such as `select` give. It is true even if it is empty. */
export class Generator extends Array<Value> {}

/** An object with attributes: a `namespace()`, or `loop`. */
export class Namespace {
  constructor(readonly attributes: Map<Value, Value>) {}
}

/** Takes JavaScript's data, and what `parsePythonObject` gives. */
export function toJinja(value: unknown): Value {
  if (typeof value === "number") return Number.isInteger(value) ? value : float(value);
  if (typeof value !== "object" || value === null) return value as Value;
  if (Array.isArray(value)) return value.map(toJinja);
  if (value instanceof PythonNumber) return !value.isFloat && Number.isSafeInteger(value.value) ? value.value : value;
  const entries = new Map<Value, Value>();
  for (const [key, item] of value instanceof Map ? value : Object.entries(value)) entries.set(key, toJinja(item));
  return entries;
}

/** A function whose arguments may also be given by these names. */
export function withParameters(names: readonly string[], run: (...args: Value[]) => Value): Callable {
  return (args, keywords) =>
    run(...names.map((name, index) => (index < args.length ? args[index] : keywords.get(name))));
}

export function float(value: number): PythonNumber {
  return new PythonNumber(Object.is(value, -0) ? "-0.0" : value.toExponential());
}

export function tuple(...items: Value[]): Tuple {
  return Tuple.from(items);
}

export function isFloat(value: Value): boolean {
  return value instanceof PythonNumber && value.isFloat;
}

export function isNumber(value: Value): boolean {
  return typeof value === "number" || typeof value === "boolean" || value instanceof PythonNumber;
}

export function numberOf(value: Value): number {
  if (!isNumber(value)) throw new TypeError(`expected a number, got ${typeName(value)}`);
  return value instanceof PythonNumber ? value.value : Number(value);
}

export function stringOf(value: Value): string {
  if (typeof value !== "string") throw new TypeError(`expected a str, got ${typeName(value)}`);
  return value;
}

export function typeName(value: Value): string {
  if (value == null) return value === null ? "None" : "an undefined value";
  if (isNumber(value)) return typeof value === "boolean" ? "bool" : isFloat(value) ? "float" : "int";
  if (Array.isArray(value)) return value instanceof Tuple ? "tuple" : "list";
  return typeof value === "string" ? "str" : value instanceof Map ? "dict" : "object";
}

export function isTrue(value: Value): boolean {
  if (typeof value !== "object" || value === null) return !!value;
  if (Array.isArray(value)) return value.length > 0 || value instanceof Generator;
  if (value instanceof Map) return value.size > 0;
  return !(value instanceof PythonNumber) || value.value !== 0;
}

/** What a loop over the value sees. */
export function itemsOf(value: Value): readonly Value[] {
  if (Array.isArray(value)) return value;
  if (value === undefined) return [];
  if (typeof value === "string") return [...value];
  if (value instanceof Map) return [...value.keys()];
  throw new TypeError(`${typeName(value)} is not iterable`);
}

export function pairsOf(value: Value): Tuple[] {
  if (!(value instanceof Map)) throw new TypeError(`expected a dict, got ${typeName(value)}`);
  return Array.from(value, (pair) => tuple(...pair));
}

export function areEqual(a: Value, b: Value): boolean {
  if (a === b) return true;
  if (isNumber(a) && isNumber(b)) return numberOf(a) === numberOf(b);
  if (Array.isArray(a) && Array.isArray(b)) {
    return typeName(a) === typeName(b) && a.length === b.length && a.every((item, at) => areEqual(item, b[at]));
  }
  if (!(a instanceof Map && b instanceof Map) || a.size !== b.size) return false;
  return [...a].every(([key, item]) => b.has(key) && areEqual(item, b.get(key)));
}

/** Negative if `a` comes first. */
export function compare(a: Value, b: Value): number {
  if (typeof a === "string" && typeof b === "string") return a < b ? -1 : Number(a > b);
  if (!Array.isArray(a) || !Array.isArray(b)) return numberOf(a) - numberOf(b);
  const at = a.findIndex((item, index) => index >= b.length || !areEqual(item, b[index]));
  return at < 0 || at >= b.length ? a.length - b.length : compare(a[at], b[at]);
}

/** Python's `str`, which is also what `{{ }}` writes. */
export function str(value: Value): string {
  return typeof value === "string" ? value : value === undefined ? "" : repr(value);
}

export function repr(value: Value): string {
  if (typeof value === "string") return quoted(value);
  if (typeof value === "number") return String(value);
  if (typeof value === "boolean") return value ? "True" : "False";
  if (value == null) return value === null ? "None" : "Undefined";
  if (value instanceof PythonNumber) return value.text;
  if (value instanceof Map) return `{${Array.from(value, (pair) => pair.map(repr).join(": ")).join(", ")}}`;
  if (!Array.isArray(value)) return "<object>";
  const items = Array.from(value, repr).join(", ");
  return value instanceof Tuple ? `(${items}${value.length === 1 ? "," : ""})` : `[${items}]`;
}

const ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\", " ": " " };

function quoted(text: string): string {
  const escaped = text.replace(/[\\\p{C}\p{Z}]/gu, (character) => {
    const hex = character.codePointAt(0)!.toString(16);
    const [letter, width] = hex.length <= 2 ? ["x", 2] : hex.length <= 4 ? ["u", 4] : ["U", 8];
    return ESCAPES[character] ?? `\\${letter}${hex.padStart(width, "0")}`;
  });
  return text.includes("'") && !text.includes('"') ? `"${escaped}"` : `'${escaped.replaceAll("'", "\\'")}'`;
}

/** The options of Python's `json.dumps` that transformers lets a template set. */
export interface DumpOptions {
  /** What one level is indented by. */
  indent?: string | undefined;
  separators?: readonly string[] | undefined;
  sortKeys?: boolean;
  ensureAscii?: boolean;
}

/** Writes a value as `json.dumps` does. */
export function dumpJson(root: Value, { indent, separators, sortKeys, ensureAscii }: DumpOptions = {}): string {
  const [comma = indent === undefined ? ", " : ",", colon = ": "] = separators ?? [];
  const lineAt = (depth: number): string => (indent === undefined ? "" : `\n${indent.repeat(depth)}`);
  const enclose = (open: string, items: string[], close: string, depth: number): string =>
    items.length === 0
      ? open + close
      : open + lineAt(depth + 1) + items.join(comma + lineAt(depth + 1)) + lineAt(depth) + close;
  const dump = (value: Value, depth: number): string => {
    if (value instanceof PythonNumber) return value.text;
    if (Array.isArray(value)) {
      const items = Array.from(value, (child) => dump(child, depth + 1));
      return enclose("[", items, "]", depth);
    }
    if (!(value instanceof Map)) return JSON.stringify(value) ?? "null";
    const keys = sortKeys ? [...value.keys()].sort(compare) : [...value.keys()];
    const nameOf = (key: Value): string => JSON.stringify(typeof key === "string" ? key : dump(key, 0));
    const members = keys.map((key) => nameOf(key) + colon + dump(value.get(key), depth + 1));
    return enclose("{", members, "}", depth);
  };
  const json = dump(root, 0);
  if (!ensureAscii) return json;
  return json.replace(/[\x7f-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
