import { Interpreter, Scope } from "./jinja-interpreter.js";
import { parseTemplate } from "./jinja-syntax.js";
import { itemsOf, type Keywords, Namespace, numberOf, str, toJinja, type Value } from "./jinja-values.js";

export type RenderJinja = (variables: Record<string, unknown>, maxSteps?: number, isStrict?: boolean) => string;

/** Compiles a template to render as it does in Python transformers. Throws if it cannot be parsed. */
export function compileJinja(source: string): RenderJinja {
  const program = parseTemplate(source);
  return (variables, maxSteps, isStrict) => {
    const scope = new Scope();
    for (const name in variables) scope.set(name, toJinja(variables[name]));
    for (const name in GLOBALS) scope.set(name, GLOBALS[name]);
    return new Interpreter(maxSteps, isStrict).render(program, scope);
  };
}

/** No variable replaces one of these. */
const GLOBALS: Record<string, Value> = {
  true: true,
  True: true,
  false: false,
  False: false,
  none: null,
  None: null,
  dict,
  namespace: (args, keywords) => new Namespace(dict(args, keywords)),
  range: (args) => range(...(args.map(numberOf) as [number])),
  strftime_now: ([format]) => strftime(new Date(), str(format)),
  raise_exception: ([message]) => {
    throw new Error(str(message));
  },
};

function dict([source]: Value[], keywords: Keywords): Map<Value, Value> {
  const pairs = source instanceof Map ? source : (itemsOf(source) as [Value, Value][]);
  return new Map([...pairs, ...keywords]);
}

/** The limit of Jinja's own sandbox. */
const MAX_RANGE_LENGTH = 100_000;

function range(first: number, second?: number, step = 1): number[] {
  const [start, stop] = second === undefined ? [0, first] : [first, second];
  const length = Math.ceil((stop - start) / step);
  if (step === 0 || length > MAX_RANGE_LENGTH) {
    throw new Error(`range(${start}, ${stop}, ${step}) has more than ${MAX_RANGE_LENGTH} items`);
  }
  return Array.from({ length }, (_, index) => start + index * step);
}

const MONTHS = "January February March April May June July August September October November December".split(" ");
const WEEKDAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split(" ");

function strftime(date: Date, format: string): string {
  const twoDigits = (value: number): string => String(value).padStart(2, "0");
  const month = MONTHS[date.getMonth()]!;
  const weekday = WEEKDAYS[date.getDay()]!;
  const fields: Record<string, string> = {
    "%Y": String(date.getFullYear()),
    "%y": twoDigits(date.getFullYear() % 100),
    "%m": twoDigits(date.getMonth() + 1),
    "%B": month,
    "%b": month.slice(0, 3),
    "%d": twoDigits(date.getDate()),
    "%A": weekday,
    "%a": weekday.slice(0, 3),
    "%H": twoDigits(date.getHours()),
    "%I": twoDigits(date.getHours() % 12 || 12),
    "%p": date.getHours() < 12 ? "AM" : "PM",
    "%M": twoDigits(date.getMinutes()),
    "%S": twoDigits(date.getSeconds()),
    "%%": "%",
  };
  const spelt = format.replace(/%./g, (directive) => ({ "%F": "%Y-%m-%d", "%T": "%H:%M:%S" })[directive] ?? directive);
  return spelt.replace(/%(-?)(.)/g, (directive, unpadded, letter) => {
    const field = fields[`%${letter}`] ?? directive;
    return unpadded ? field.replace(/^0/, "") : field;
  });
}
