import {
  areEqual,
  type Callable,
  isTrue,
  itemsOf,
  Namespace,
  numberOf,
  pairsOf,
  stringOf,
  Tuple,
  tuple,
  typeName,
  type Value,
  withParameters,
} from "./jinja-values.js";
import { capitalize, formatBraces, replace, SPACE, split, splitLines, strip } from "./python-strings.js";

/** `object.name`: a method if there is one of that name, or else an item. */
export function attributeOf(object: Value, name: Value): Value {
  return methodOf(object, name) ?? ownItem(object, name);
}

/** `object[key]`: an item if there is one, or else a method. */
export function itemOf(object: Value, key: Value): Value {
  const item = ownItem(object, key);
  return item === undefined ? methodOf(object, key) : item;
}

/** `object[start:stop:step]` */
export function sliceOf(object: Value, start: Value, stop: Value, step: Value): Value {
  if (typeof object !== "string" && !Array.isArray(object)) return undefined;
  const items = indexable(object);
  const stride = numberOf(step ?? 1);
  if (stride === 0) throw new Error("slice step cannot be zero");
  const [lowest, highest] = stride > 0 ? [0, items.length] : [-1, items.length - 1];
  const place = (index: number): number =>
    index < 0 ? Math.max(index + items.length, lowest) : Math.min(index, highest);
  const from = start == null ? (stride > 0 ? lowest : highest) : place(numberOf(start));
  const to = stop == null ? (stride > 0 ? highest : lowest) : place(numberOf(stop));
  if (stride === 1 && typeof items === "string") return items.slice(from, to);
  const taken = Array.from({ length: Math.ceil((to - from) / stride) }, (_, index) => items[from + index * stride]);
  return typeof object === "string" ? taken.join("") : object instanceof Tuple ? Tuple.from(taken) : taken;
}

export function lengthOf(value: Value): number {
  if (typeof value === "string") return indexable(value).length;
  return value instanceof Map ? value.size : itemsOf(value).length;
}

/** Python counts a string by code points. */
function indexable(sequence: string | Value[]): string | Value[] {
  return typeof sequence === "string" && /[\ud800-\udbff]/.test(sequence) ? [...sequence] : sequence;
}

function ownItem(object: Value, key: Value): Value {
  if (object instanceof Map) return object.get(key);
  if (object instanceof Namespace) return object.attributes.get(key);
  const isSequence = typeof object === "string" || Array.isArray(object);
  return isSequence && typeof key === "number" ? indexable(object).at(key) : undefined;
}

function methodOf(object: Value, name: Value): Callable | undefined {
  if (object instanceof Map) return DICT_METHODS.get(name)?.(object);
  if (typeof object === "string") return STRING_METHODS.get(name)?.(object);
  return Array.isArray(object) ? LIST_METHODS.get(name)?.(object) : undefined;
}

type Method<Self> = (self: Self) => Callable;

function methods<Self>(table: Record<string, Method<Self>>): ReadonlyMap<Value, Method<Self>> {
  return new Map(Object.entries(table));
}

/** None of these changes its object: transformers renders in a sandbox that forbids it. */
const DICT_METHODS = methods<Map<Value, Value>>({
  get: (dict) => (args) => (dict.has(args[0]) ? dict.get(args[0]) : args.length > 1 ? args[1] : null),
  items: (dict) => () => pairsOf(dict),
  keys: (dict) => () => [...dict.keys()],
  values: (dict) => () => [...dict.values()],
  copy: (dict) => () => new Map(dict),
});

const LIST_METHODS = methods<Value[]>({
  count: (list) => (args) => list.filter((item) => areEqual(item, args[0])).length,
  index: (list) => (args) =>
    found(
      list.findIndex((item) => areEqual(item, args[0])),
      list,
    ),
  copy: (list) => () => [...list],
});

const STRING_METHODS = methods<string>({
  upper: (text) => () => text.toUpperCase(),
  lower: (text) => () => text.toLowerCase(),
  casefold: (text) => () => text.toUpperCase().toLowerCase(),
  capitalize: (text) => () => capitalize(text),
  title: (text) => () => text.replace(/\p{Cased}+/gu, capitalize),
  strip: (text) => (args) => strip(text, args[0]),
  lstrip: (text) => (args) => strip(text, args[0], "start"),
  rstrip: (text) => (args) => strip(text, args[0], "end"),
  split: splitter("start"),
  rsplit: splitter("end"),
  splitlines: (text) => withParameters(["keepends"], (keepsEnds) => splitLines(text, isTrue(keepsEnds))),
  partition: partitioner("start"),
  rpartition: partitioner("end"),
  join: (text) => (args) => itemsOf(args[0]).map(stringOf).join(text),
  replace: (text) => (args) => replace(text, stringOf(args[0]), stringOf(args[1]), args[2]),
  format: (text) => (args, keywords) => formatBraces(text, args, keywords),
  startswith: (text) => (args) => affixes(args[0]).some((affix) => within(text, args).startsWith(affix)),
  endswith: (text) => (args) => affixes(args[0]).some((affix) => within(text, args).endsWith(affix)),
  removeprefix: (text) => (args) => text.slice(text.startsWith(stringOf(args[0])) ? stringOf(args[0]).length : 0),
  removesuffix: (text) => (args) =>
    text.endsWith(stringOf(args[0])) ? text.slice(0, text.length - stringOf(args[0]).length) : text,
  count: (text) => (args) => within(text, args).split(stringOf(args[0])).length - 1,
  find: (text) => (args) => find(text, args, "indexOf"),
  rfind: (text) => (args) => find(text, args, "lastIndexOf"),
  index: (text) => (args) => found(find(text, args, "indexOf"), text),
  rindex: (text) => (args) => found(find(text, args, "lastIndexOf"), text),
  zfill: (text) => (args) => text.padStart(numberOf(args[0]), "0"),
  ljust: (text) => (args) => text.padEnd(numberOf(args[0]), stringOf(args[1] ?? " ")),
  rjust: (text) => (args) => text.padStart(numberOf(args[0]), stringOf(args[1] ?? " ")),
  isdigit: matcher(/^\p{Nd}+$/u),
  isnumeric: matcher(/^\p{N}+$/u),
  isalpha: matcher(/^\p{L}+$/u),
  isalnum: matcher(/^[\p{L}\p{N}]+$/u),
  isspace: matcher(new RegExp(`^${SPACE}+$`)),
  islower: (text) => () => text === text.toLowerCase() && text !== text.toUpperCase(),
  isupper: (text) => () => text === text.toUpperCase() && text !== text.toLowerCase(),
});

function matcher(pattern: RegExp): Method<string> {
  return (text) => () => pattern.test(text);
}

function splitter(from: "start" | "end"): Method<string> {
  return (text) =>
    withParameters(["sep", "maxsplit"], (separator, limit) => split(text, separator, numberOf(limit ?? -1), from));
}

function partitioner(from: "start" | "end"): Method<string> {
  return (text) => (args) => {
    const [before, after] = split(text, stringOf(args[0]), 1, from);
    if (after !== undefined) return tuple(before, args[0], after);
    return from === "start" ? tuple(text, "", "") : tuple("", "", text);
  };
}

function affixes(given: Value): string[] {
  return Array.from(Array.isArray(given) ? given : [given], stringOf);
}

/** The part of a text that a method's second and third arguments mark. */
function within(text: string, [, start, stop]: Value[]): string {
  return start == null && stop == null ? text : stringOf(sliceOf(text, start, stop, 1));
}

function find(text: string, args: Value[], search: "indexOf" | "lastIndexOf"): number {
  const part = within(text, args);
  const at = part[search](stringOf(args[0]));
  return at < 0 ? -1 : lengthOf(sliceOf(text, 0, args[1] ?? 0, 1)) + lengthOf(part.slice(0, at));
}

function found(index: number, sequence: Value): number {
  if (index < 0) throw new Error(`the value is not in the ${typeName(sequence)}`);
  return index;
}
