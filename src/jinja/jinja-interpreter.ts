import { Interpreter } from "@huggingface/jinja";
import { dumpJson, type JinjaValue, toJinja } from "./jinja-values.js";

/** The little that we need to know of the library's syntax tree. */
export interface SyntaxNode {
  type: string;
  value?: unknown;
  callee?: SyntaxNode;
  args?: SyntaxNode[];
  key?: SyntaxNode;
  object?: SyntaxNode;
  property?: SyntaxNode;
  computed?: boolean;
  operand?: SyntaxNode;
  filter?: SyntaxNode;
  test?: SyntaxNode;
  negate?: boolean;
  iterable?: SyntaxNode;
  lhs?: SyntaxNode;
}

type Scope = object;

/** The library's own declarations do not resolve under Node's rules for modules. */
const LibraryInterpreter: new (
  scope: Scope,
) => {
  run(program: SyntaxNode): { value: string };
  evaluate(node: SyntaxNode | undefined, scope: Scope): JinjaValue;
} = Interpreter;

/** A chat of 10,000 messages takes about a fifth of this. It counts work, so that a busy host refuses no more. */
const MAX_STEPS = 5_000_000;
/** A step is one node of the template. These nodes take longer for a longer value, and count its length too. */
const COPYING_NODES = new Set<unknown>(["FilterExpression", "CallExpression", "LoopItems"]);
const CHARACTERS_PER_STEP = 64;
const ITEMS_PER_STEP = 4;

export class TooManySteps extends Error {}

/** What Python's filters make of an undefined value, such as the description that a tool's parameter lacks. */
const FILTERED_UNDEFINED = new Map<unknown, unknown>([
  ...["trim", "string", "upper", "lower", "safe"].map((name) => [name, ""] as const),
  ["items", []],
  ["list", []],
  ["length", 0],
]);

const DUMP_PARAMETERS = ["ensure_ascii", "indent", "separators", "sort_keys"];

/**
 * For one rendering. It adds what the library has no option for: a limit on its work, and Python's results where they differ.
 * It depends on the library's private syntax tree, so package.json pins the library's version exactly.
 */
export class PythonInterpreter extends LibraryInterpreter {
  #steps = 0;

  constructor(
    scope: Scope,
    private readonly maxSteps = MAX_STEPS,
  ) {
    super(scope);
  }

  override evaluate(node: SyntaxNode | undefined, scope: Scope): JinjaValue {
    this.#spend(1);
    const result = this.#evaluate(node, scope);
    if (COPYING_NODES.has(node?.type) || node?.property?.type === "SliceExpression") this.#spendOn(result);
    return result;
  }

  #spendOn({ value }: JinjaValue): void {
    if (typeof value === "string") this.#spend(value.length / CHARACTERS_PER_STEP);
    else if (Array.isArray(value)) this.#spend(value.length / ITEMS_PER_STEP);
  }

  #spend(steps: number): void {
    this.#steps += steps;
    if (this.#steps > this.maxSteps)
      throw new TooManySteps(`rendering must take at most ${this.maxSteps} steps, got more`);
  }

  #evaluate(node: SyntaxNode | undefined, scope: Scope): JinjaValue {
    switch (node?.type) {
      case "Evaluated":
        return node.value as JinjaValue;
      case "LoopItems": {
        const items = this.evaluate(node.operand, scope);
        return items.type === "UndefinedValue" ? toJinja([]) : items;
      }
      case "FilterExpression":
        return this.#filter(node, scope);
      case "MemberExpression":
        if (node.computed && node.property!.type !== "SliceExpression") return this.#subscript(node, scope);
        break;
      case "TestExpression":
        if (node.test!.value === "iterable") return this.#isIterable(node, scope);
        break;
    }
    return super.evaluate(node, scope);
  }

  #filter(node: SyntaxNode, scope: Scope): JinjaValue {
    const operand = this.evaluate(node.operand, scope);
    const { callee, args = [], value: name = callee?.value } = node.filter!;
    if (name !== "length") this.#spendOn(operand);
    if (name === "tojson") return this.#toJson(operand, args, scope);
    if (operand.type === "UndefinedValue" && FILTERED_UNDEFINED.has(name)) return toJinja(FILTERED_UNDEFINED.get(name));
    const applied: SyntaxNode = { type: node.type, filter: node.filter!, operand: evaluated(operand) };
    return super.evaluate(applied, scope);
  }

  #toJson(operand: JinjaValue, args: readonly SyntaxNode[], scope: Scope): JinjaValue {
    const given = new Map(
      args.map((arg, index) => [
        arg.key?.value ?? DUMP_PARAMETERS[index],
        this.evaluate(arg.key ? (arg.value as SyntaxNode) : arg, scope).value,
      ]),
    );
    const [ensureAscii, indent, separators, sortKeys] = DUMP_PARAMETERS.map((name) => given.get(name));
    return toJinja(
      dumpJson(operand, {
        ensureAscii: !!ensureAscii,
        indent: typeof indent === "number" ? indent : undefined,
        separators: Array.isArray(separators) ? separators.map(String) : undefined,
        sortKeys: !!sortKeys,
      }),
    );
  }

  /** A key that no dictionary can have gives an undefined value, not an error. */
  #subscript(node: SyntaxNode, scope: Scope): JinjaValue {
    const object = this.evaluate(node.object, scope);
    const key = this.evaluate(node.property, scope);
    if (object.type === "ObjectValue" && key.type !== "StringValue") return toJinja(undefined);
    const applied: SyntaxNode = {
      type: node.type,
      computed: true,
      object: evaluated(object),
      property: evaluated(key),
    };
    return super.evaluate(applied, scope);
  }

  #isIterable(node: SyntaxNode, scope: Scope): JinjaValue {
    const { type } = this.evaluate(node.operand, scope);
    return toJinja(/^(Array|Tuple|Object|String|Undefined)Value$/.test(type) !== node.negate);
  }
}

function evaluated(value: JinjaValue): SyntaxNode {
  return { type: "Evaluated", value };
}
