import { Environment, Template } from "@huggingface/jinja";
import { PythonInterpreter, type SyntaxNode } from "./jinja-interpreter.js";
import { toJinja } from "./jinja-values.js";

export type RenderJinja = (variables: Record<string, unknown>, maxSteps?: number) => string;

/** Compiles a template to render as it does in Python transformers. Throws if it cannot be parsed. */
export function compileJinja(source: string): RenderJinja {
  const program = new Template(source).parsed;
  forEachNode(program, redirectStripCall);
  forEachNode(program, markLoopItems);
  return (variables, maxSteps) => {
    const scope = new Environment();
    for (const [name, value] of Object.entries({ ...variables, ...GLOBALS })) {
      if (!scope.variables.has(name)) scope.setVariable(name, toJinja(value));
    }
    return new PythonInterpreter(scope, maxSteps).run(program).value;
  };
}

/**
 * Ours rather than the library's, whose `range` has no bound and whose dates follow the host's locale.
 * No variable replaces one.
 */
const GLOBALS = {
  true: true,
  True: true,
  false: false,
  False: false,
  none: null,
  None: null,
  range,
  strftime_now: (format: string) => strftime(new Date(), format),
  raise_exception: (message: unknown) => {
    throw new Error(String(message));
  },
  // No template can spell these names, so none can shadow them.
  "str.lstrip": stripStart,
  "str.rstrip": stripEnd,
  "str.strip": (text: string, characters: string) => stripStart(stripEnd(text, characters), characters),
};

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
    "%m": twoDigits(date.getMonth() + 1),
    "%B": month,
    "%b": month.slice(0, 3),
    "%d": twoDigits(date.getDate()),
    "%A": weekday,
    "%a": weekday.slice(0, 3),
    "%H": twoDigits(date.getHours()),
    "%M": twoDigits(date.getMinutes()),
    "%S": twoDigits(date.getSeconds()),
    "%%": "%",
  };
  return format.replace(/%./g, (directive) => fields[directive] ?? directive);
}

function forEachNode(tree: unknown, visit: (node: SyntaxNode) => void): void {
  if (typeof tree !== "object" || tree === null) return;
  for (const child of tree instanceof Map ? [...tree] : Object.values(tree)) forEachNode(child, visit);
  visit(tree as SyntaxNode);
}

/** Lets our interpreter see what a loop runs over, since in Python an undefined value is an empty list there. */
function markLoopItems(node: SyntaxNode): void {
  if (node.type !== "For") return;
  const items = node.iterable!;
  if (items.type === "SelectExpression") items.lhs = { type: "LoopItems", operand: items.lhs! };
  else node.iterable = { type: "LoopItems", operand: items };
}

/**
 * The library's `strip`, `lstrip` and `rstrip` ignore their argument and remove all white space, so the
 * `lstrip('\n')` in Qwen3's template would eat an answer's indentation. This turns `text.lstrip(characters)` into a
 * call of our `str.lstrip(text, characters)`.
 */
function redirectStripCall(node: SyntaxNode): void {
  const { object, property } = node.callee ?? {};
  if (node.type !== "CallExpression" || node.args?.length !== 1 || !object || property?.type !== "Identifier") return;
  const replacement = `str.${property.value}`;
  if (!(replacement in GLOBALS)) return;
  node.callee = { type: "Identifier", value: replacement };
  node.args.unshift(object);
}

function stripStart(text: string, characters: string): string {
  let start = 0;
  while (start < text.length && characters.includes(text[start]!)) start++;
  return text.slice(start);
}

function stripEnd(text: string, characters: string): string {
  let end = text.length;
  while (end > 0 && characters.includes(text[end - 1]!)) end--;
  return text.slice(0, end);
}
