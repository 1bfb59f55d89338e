import {
  type Callable,
  compare,
  dumpJson,
  float,
  Generator,
  isFloat,
  isNumber,
  isTrue,
  itemsOf,
  type Keywords,
  numberOf,
  pairsOf,
  repr,
  str,
  Tuple,
  typeName,
  type Value,
  withParameters,
} from "./jinja-values.js";
import { attributeOf, itemOf, lengthOf, sliceOf } from "./python-members.js";
import { OPERATORS } from "./python-operators.js";
import { capitalize, escapeHtml, formatPercent, replace, splitLines, strip } from "./python-strings.js";

const NO_KEYWORDS: Keywords = new Map();

/** The first of `args` is what is filtered. A test is a filter here too, named such as `is not none`. */
export function applyFilter(name: string, args: Value[], keywords = NO_KEYWORDS): Value {
  const filter = FILTERS.get(name);
  if (!filter) throw new Error(`there is no filter or test "${name}"`);
  return filter(args, keywords);
}

const isSequence = (value: Value): boolean =>
  value === undefined || typeof value === "string" || Array.isArray(value) || value instanceof Map;
const callMethod = (value: Value, name: string): Value => (attributeOf(str(value), name) as Callable)([], NO_KEYWORDS);

const TESTS: Record<string, (value: Value, other: Value) => Value> = {
  defined: (value) => value !== undefined,
  undefined: (value) => value === undefined,
  none: (value) => value === null,
  true: (value) => value === true,
  false: (value) => value === false,
  boolean: (value) => typeof value === "boolean",
  integer: (value) => typeName(value) === "int",
  float: isFloat,
  number: isNumber,
  string: (value) => typeof value === "string",
  mapping: (value) => value instanceof Map,
  iterable: isSequence,
  sequence: (value) => isSequence(value) && !(value instanceof Generator),
  callable: (value) => typeof value === "function" || value === undefined,
  lower: (value) => callMethod(value, "islower"),
  upper: (value) => callMethod(value, "isupper"),
  odd: (value) => Math.abs(numberOf(value) % 2) === 1,
  even: (value) => numberOf(value) % 2 === 0,
  divisibleby: (value, divisor) => numberOf(value) % numberOf(divisor) === 0,
  sameas: (value, other) => value === other,
  ...OPERATORS,
  eq: OPERATORS["=="],
  equalto: OPERATORS["=="],
  ne: OPERATORS["!="],
  lt: OPERATORS["<"],
  lessthan: OPERATORS["<"],
  le: OPERATORS["<="],
  gt: OPERATORS[">"],
  greaterthan: OPERATORS[">"],
  ge: OPERATORS[">="],
};

/** `names` are those of the parameters after the filtered value. */
function filter(names: readonly string[], run: (...args: Value[]) => Value): Callable {
  return withParameters(["", ...names], run);
}

const orDefault = filter(["default_value", "boolean"], (value, fallback = "", ifFalse = false) =>
  value === undefined || (isTrue(ifFalse) && !isTrue(value)) ? fallback : value,
);

const FILTERS = new Map<string, Callable>(
  Object.entries<Callable>({
    default: orDefault,
    d: orDefault,
    tojson: filter(["ensure_ascii", "indent", "separators", "sort_keys"], (value, ascii, indent, separators, sorts) =>
      dumpJson(value, {
        ensureAscii: isTrue(ascii),
        indent: indent == null ? undefined : indentation(indent),
        separators: separators == null ? undefined : Array.from(itemsOf(separators), str),
        sortKeys: isTrue(sorts),
      }),
    ),

    string: ([value]) => str(value),
    safe: ([value]) => str(value),
    escape: ([value]) => escapeHtml(str(value)),
    e: ([value]) => escapeHtml(str(value)),
    upper: ([value]) => str(value).toUpperCase(),
    lower: ([value]) => str(value).toLowerCase(),
    capitalize: ([value]) => capitalize(str(value)),
    title: ([value]) => str(value).replace(/[^-\s({[<]+/g, capitalize),
    trim: filter(["chars"], (value, characters) => strip(str(value), characters)),
    replace: filter(["old", "new", "count"], (value, old, by, count) => replace(str(value), str(old), str(by), count)),
    format: ([value, ...args], named) => formatPercent(str(value), named.size > 0 ? new Map(named) : Tuple.from(args)),
    indent: filter(["width", "first", "blank"], (value, width, first, blank) => {
      const isIndented = (line: string, at: number): boolean => (at === 0 ? isTrue(first) : !!line || isTrue(blank));
      const lines = splitLines(`${str(value)}\n`);
      return lines.map((line, at) => (isIndented(line, at) ? indentation(width ?? 4) + line : line)).join("\n");
    }),
    truncate: filter(["length", "killwords", "end", "leeway"], truncate),
    wordcount: ([value]) => str(value).match(/[\p{L}\p{N}_]+/gu)?.length ?? 0,

    int: filter(["default"], (value, fallback = 0) => {
      const number = parseNumber(value);
      return number === undefined ? fallback : typeName(value) === "int" ? value : Math.trunc(number);
    }),
    float: filter(["default"], (value, fallback = float(0)) => {
      const number = parseNumber(value);
      return number === undefined ? fallback : float(number);
    }),
    abs: ([value]) => OPERATORS[numberOf(value) < 0 ? "-" : "+"](0, value),
    round: filter(["precision", "method"], round),
    // Jinja lacks this one, but JavaScript's template engines have it.
    bool: ([value]) => isTrue(value),

    length: ([value]) => lengthOf(value),
    count: ([value]) => lengthOf(value),
    list: ([value]) => [...itemsOf(value)],
    first: ([value]) => itemsOf(value)[0],
    last: ([value]) => itemsOf(value).at(-1),
    reverse: ([value]) => (typeof value === "string" ? [...value].reverse().join("") : itemsOf(value).toReversed()),
    items: ([value]) => Generator.from(value === undefined ? [] : pairsOf(value)),
    join: filter(["d", "attribute"], (value, glue, path) =>
      Array.from(itemsOf(value), (item) => str(lookUp(item, path))).join(str(glue)),
    ),
    sum: filter(["attribute", "start"], (value, path, start) =>
      itemsOf(value).reduce<Value>((sum, item) => OPERATORS["+"](sum, lookUp(item, path)), start ?? 0),
    ),
    sort: filter(["reverse", "case_sensitive", "attribute"], (value, reverse, byCase, path) =>
      sorted(value, reverse, byCase, path),
    ),
    dictsort: filter(["case_sensitive", "by", "reverse"], (value, byCase, by, reverse) =>
      sorted(pairsOf(value), reverse, byCase, by === "value" ? 1 : 0),
    ),
    min: filter(["case_sensitive", "attribute"], (value, byCase, path) => sorted(value, false, byCase, path)[0]),
    max: filter(["case_sensitive", "attribute"], (value, byCase, path) => sorted(value, true, byCase, path)[0]),
    unique: filter(["case_sensitive", "attribute"], (value, byCase, path) => {
      const seen = new Set<string>();
      const isNew = (key: string): boolean => !seen.has(key) && !!seen.add(key);
      return Generator.from(itemsOf(value).filter((item) => isNew(repr(sortKey(item, byCase, path)))));
    }),
    map: ([value, name, ...args], keywords) =>
      Generator.from(itemsIfAny(value), (item) => {
        if (name !== undefined) return applyFilter(str(name), [item, ...args], keywords);
        const found = lookUp(item, keywords.get("attribute"));
        return found === undefined ? (keywords.get("default") ?? undefined) : found;
      }),
    select: ([value, ...test]) => select(value, undefined, test, true),
    reject: ([value, ...test]) => select(value, undefined, test, false),
    selectattr: ([value, path, ...test]) => select(value, path, test, true),
    rejectattr: ([value, path, ...test]) => select(value, path, test, false),
  }),
);

for (const [name, test] of Object.entries(TESTS)) {
  FILTERS.set(`is ${name}`, ([value, other]) => test(value, other));
  FILTERS.set(`is not ${name}`, ([value, other]) => !test(value, other));
}

/** `map` and `select` take anything false, such as None, for an empty list. */
function itemsIfAny(value: Value): readonly Value[] {
  return isTrue(value) ? itemsOf(value) : [];
}

function select(value: Value, path: Value, [test, ...args]: Value[], wanted: boolean): Generator {
  const passes = (item: Value): Value => (test === undefined ? item : applyFilter(`is ${str(test)}`, [item, ...args]));
  return Generator.from(itemsIfAny(value).filter((item) => isTrue(passes(lookUp(item, path))) === wanted));
}

/** Follows an `attribute` argument, such as "function.name". */
function lookUp(item: Value, path: Value): Value {
  if (path == null) return item;
  const keys = str(path).split(".");
  return keys.reduce<Value>((object, key) => itemOf(object, /^\d+$/.test(key) ? Number(key) : key), item);
}

function sortKey(item: Value, byCase: Value, path: Value): Value {
  const key = lookUp(item, path);
  return typeof key === "string" && !isTrue(byCase) ? key.toLowerCase() : key;
}

function sorted(value: Value, reverse: Value, byCase: Value, path: Value): Value[] {
  const keyed = Array.from(itemsOf(value), (item) => ({ item, key: sortKey(item, byCase, path) }));
  return keyed.sort((a, b) => compare(a.key, b.key) * (isTrue(reverse) ? -1 : 1)).map(({ item }) => item);
}

function indentation(width: Value): string {
  return typeof width === "string" ? width : str(OPERATORS["*"](" ", width));
}

function parseNumber(value: Value): number | undefined {
  if (isNumber(value)) return numberOf(value);
  const isNumeral = typeof value === "string" && /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i.test(value.trim());
  return isNumeral ? Number(value) : undefined;
}

function round(value: Value, precision: Value, method: Value): Value {
  const digits = numberOf(precision ?? 0);
  const [number, scale] = [numberOf(value), 10 ** digits];
  if (method === "ceil" || method === "floor") return float(Math[method](number * scale) / scale);
  if (!isFloat(value)) return number;
  // Python rounds an exact half to the even digit.
  const isHalf = Math.abs((number * 2 ** digits) % 1) === 0.5;
  return float(isHalf ? (2 * Math.round((number * scale) / 2)) / scale : Number(number.toFixed(digits)));
}

function truncate(value: Value, length: Value, cutsWords: Value, end: Value, leeway: Value): string {
  if (lengthOf(value) <= numberOf(length ?? 255) + numberOf(leeway ?? 5)) return str(value);
  const ending = str(end ?? "...");
  const kept = str(sliceOf(value, 0, numberOf(length ?? 255) - ending.length, 1));
  return (isTrue(cutsWords) ? kept : kept.replace(/ [^ ]*$/, "")) + ending;
}
