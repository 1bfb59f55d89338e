import {
  areEqual,
  compare,
  float,
  isFloat,
  isNumber,
  itemsOf,
  numberOf,
  str,
  stringOf,
  Tuple,
  typeName,
  type Value,
} from "./jinja-values.js";
import { formatPercent } from "./python-strings.js";

type Operator = (a: Value, b: Value) => Value;

/** Of what `*` makes. Its result is counted as work only once it exists. */
const MAX_REPEATED_LENGTH = 1_000_000;

/** All but `and` and `or`, which may leave their right side unread. */
export const OPERATORS = {
  "==": areEqual,
  "!=": (a, b) => !areEqual(a, b),
  "<": (a, b) => compare(a, b) < 0,
  "<=": (a, b) => compare(a, b) <= 0,
  ">": (a, b) => compare(a, b) > 0,
  ">=": (a, b) => compare(a, b) >= 0,
  in: isIn,
  "not in": (a, b) => !isIn(a, b),
  "~": (a, b) => str(a) + str(b),
  "+": add,
  "-": (a, b) => calculate(a, b, (x, y) => x - y),
  "*": multiply,
  "/": (a, b) => float(numberOf(a) / divisor(b)),
  "//": (a, b) => calculate(a, b, (x) => Math.floor(x / divisor(b))),
  "%": (a, b) =>
    typeof a === "string" ? formatPercent(a, b) : calculate(a, b, (x, y) => x - y * Math.floor(x / divisor(b))),
  "**": (a, b) => calculate(a, b, (x, y) => x ** y),
} satisfies Record<string, Operator>;

function isIn(item: Value, container: Value): boolean {
  if (typeof container === "string") return container.includes(stringOf(item));
  return container instanceof Map ? container.has(item) : itemsOf(container).some((other) => areEqual(item, other));
}

function add(a: Value, b: Value): Value {
  if (isNumber(a) && isNumber(b)) return calculate(a, b, (x, y) => x + y);
  if (Array.isArray(a) && Array.isArray(b)) return a instanceof Tuple ? Tuple.from([...a, ...b]) : [...a, ...b];
  // Python refuses to add a number to a string, but what is meant is plain.
  if ((typeof a === "string" || isNumber(a)) && (typeof b === "string" || isNumber(b))) return str(a) + str(b);
  throw new TypeError(`cannot add ${typeName(b)} to ${typeName(a)}`);
}

function multiply(a: Value, b: Value): Value {
  const [repeated, times] = isNumber(a) ? [b, a] : [a, b];
  if (typeof repeated !== "string" && !Array.isArray(repeated)) return calculate(a, b, (x, y) => x * y);
  const count = Math.max(numberOf(times), 0);
  const length = repeated.length * count;
  if (length > MAX_REPEATED_LENGTH) throw new Error(`* must make at most ${MAX_REPEATED_LENGTH} items, got ${length}`);
  if (typeof repeated === "string") return repeated.repeat(count);
  return Array.from({ length }, (_, index) => repeated[index % repeated.length]);
}

function calculate(a: Value, b: Value, operation: (x: number, y: number) => number): Value {
  const result = operation(numberOf(a), numberOf(b));
  return isFloat(a) || isFloat(b) || !Number.isInteger(result) ? float(result) : result;
}

function divisor(value: Value): number {
  if (numberOf(value) === 0) throw new Error("division by zero");
  return numberOf(value);
}
