import { applyFilter } from "./jinja-filters.js";
import {
  type Argument,
  type Call,
  type Expression,
  type Name,
  NO_ITEM,
  type Parameter,
  type Statement,
} from "./jinja-syntax.js";
import {
  type Callable,
  float,
  isTrue,
  itemsOf,
  Namespace,
  pairsOf,
  str,
  Tuple,
  typeName,
  type Value,
} from "./jinja-values.js";
import { attributeOf, itemOf, sliceOf } from "./python-members.js";
import { OPERATORS } from "./python-operators.js";
import { escapeHtml } from "./python-strings.js";

/** A chat of 10,000 messages takes about a fifth of this. It counts work, so that a busy host refuses no more. */
const MAX_STEPS = 5_000_000;
/** A step is one node of the template. A node that reads or makes a whole value counts its length too. */
const CHARACTERS_PER_STEP = 64;
const ITEMS_PER_STEP = 4;

export class TooManySteps extends Error {}

const MARKING_FILTERS = new Set(["safe", "escape", "e"]);
const ORDERINGS = new Set(["<", "<=", ">", ">="]);

/** What `safe` gives. Python escapes for HTML any plain string that is added to it, and some prompts show that. */
class Markup {
  constructor(readonly text: string) {}
}

export class Scope extends Map<string, Value | Markup> {
  constructor(private readonly outer?: Scope) {
    super();
  }

  lookUp(name: string): Value | Markup {
    return this.has(name) ? this.get(name) : this.outer?.lookUp(name);
  }
}

type Node<Type> = Extract<Statement, { type: Type }>;
type Jump = "Break" | "Continue" | undefined;

/**
 * For one rendering. The library only parses: its own interpreter has JavaScript's idea of how values print, compare
 * and convert, and a model needs the very prompt that Python made in its training.
 */
export class Interpreter {
  #steps = 0;
  #output = "";

  /** Python refuses to look into an undefined value, or to make JSON of one. Unless `isStrict`, neither is an error. */
  constructor(
    private readonly maxSteps = MAX_STEPS,
    private readonly isStrict = false,
  ) {}

  render(body: readonly Statement[], scope: Scope): string {
    const outer = this.#output;
    this.#output = "";
    this.#run(body, scope);
    const text = this.#output;
    this.#output = outer;
    return text;
  }

  #run(body: readonly Statement[], scope: Scope): Jump {
    for (const statement of body) {
      const jump = this.#execute(statement, scope);
      if (jump) return jump;
    }
    return undefined;
  }

  #execute(node: Statement, scope: Scope): Jump {
    this.#spend(1);
    switch (node.type) {
      case "Break":
      case "Continue":
        return node.type;
      case "If":
        return this.#run(isTrue(this.#value(node.test, scope)) ? node.body : node.alternate, scope);
      case "For":
        return this.#loop(node, scope);
      case "Set": {
        const value = node.value ? this.#evaluate(node.value, scope) : this.render(node.body, new Scope(scope));
        this.#assign(node.assignee, value, scope);
        break;
      }
      case "Macro":
        scope.set(node.name.value, this.#macro(node.args, node.body, scope));
        break;
      case "CallStatement":
        this.#write(this.#call(node.call, scope, this.#macro(node.callerArgs ?? [], node.body, scope)));
        break;
      case "FilterStatement":
        this.#write(plain(this.#filter(node.filter, this.render(node.body, new Scope(scope)), scope)));
        break;
      default:
        this.#write(this.#value(node, scope));
    }
    return undefined;
  }

  #write(value: Value): void {
    this.#output += typeof value === "string" ? value : this.#paidFor(str(value));
  }

  #loop({ loopvar, iterable, body, defaultBlock }: Node<"For">, scope: Scope): Jump {
    const scopeOf = (item: Value): Scope => {
      this.#spend(1);
      const inner = new Scope(scope);
      this.#assign(loopvar, item, inner);
      return inner;
    };
    const isFiltered = iterable.type === "SelectExpression";
    const all = this.#paidFor(itemsOf(this.#value(isFiltered ? iterable.lhs : iterable, scope)) as Value[]);
    const items = isFiltered ? all.filter((item) => isTrue(this.#value(iterable.test, scopeOf(item)))) : all;
    for (const [index, item] of items.entries()) {
      if (this.#run(body, scopeOf(item).set("loop", loopState(items, index))) === "Break") break;
    }
    return items.length === 0 ? this.#run(defaultBlock, new Scope(scope)) : undefined;
  }

  #assign(target: Expression, value: Value | Markup, scope: Scope): void {
    if (target.type === "Identifier") {
      scope.set(target.value, value);
    } else if (target.type === "TupleLiteral") {
      const items = itemsOf(plain(value));
      if (items.length !== target.value.length) {
        throw new Error(`expected ${target.value.length} values to unpack, got ${items.length}`);
      }
      for (const [index, part] of target.value.entries()) this.#assign(part, items[index], scope);
    } else {
      const object = target.type === "MemberExpression" && this.#value(target.object, scope);
      if (!(object instanceof Namespace)) throw new Error("only a variable or a namespace's attribute can be set");
      object.attributes.set(((target as Node<"MemberExpression">).property as Name).value, plain(value));
    }
  }

  #macro(parameters: readonly Parameter[], body: readonly Statement[], outer: Scope): Callable {
    return (args, keywords) => {
      const scope = new Scope(outer);
      const unclaimed = new Map<Value, Value>(keywords);
      if (unclaimed.delete("caller")) scope.set("caller", keywords.get("caller"));
      for (const [index, parameter] of parameters.entries()) {
        const name = (parameter.type === "Identifier" ? parameter : parameter.key).value;
        if (index < args.length) scope.set(name, args[index]);
        else if (unclaimed.delete(name) || parameter.type === "Identifier") scope.set(name, keywords.get(name));
        else scope.set(name, this.#value(parameter.value, scope));
      }
      return this.render(
        body,
        scope.set("varargs", Tuple.from(args.slice(parameters.length))).set("kwargs", unclaimed),
      );
    };
  }

  #value(node: Expression, scope: Scope): Value {
    return plain(this.#evaluate(node, scope));
  }

  #evaluate(node: Expression, scope: Scope): Value | Markup {
    this.#spend(1);
    switch (node.type) {
      case "StringLiteral":
      case "IntegerLiteral":
        return node.value;
      case "FloatLiteral":
        return float(node.value);
      case "ArrayLiteral":
        return node.value.map((item) => this.#value(item, scope));
      case "TupleLiteral": {
        const items = node.value.filter((item) => item.type !== "Identifier" || item.value !== NO_ITEM);
        return Tuple.from(items, (item) => this.#value(item, scope));
      }
      case "ObjectLiteral":
        return new Map(Array.from(node.value, ([key, item]) => [this.#value(key, scope), this.#value(item, scope)]));
      case "Identifier":
        return scope.lookUp(node.value);
      case "MemberExpression":
        return this.#member(node, scope);
      case "CallExpression":
        return this.#call(node, scope);
      case "FilterExpression":
        return this.#filter(node.filter, this.#value(node.operand, scope), scope);
      case "UnaryExpression": {
        const operand = this.#value(node.argument, scope);
        if (node.operator.value === "not") return !isTrue(operand);
        return OPERATORS[node.operator.value as "+" | "-"](0, operand);
      }
      case "BinaryExpression":
        return this.#binary(node, scope);
      case "SelectExpression":
        return isTrue(this.#value(node.test, scope)) ? this.#evaluate(node.lhs, scope) : undefined;
      case "Ternary":
        return this.#evaluate(isTrue(this.#value(node.condition, scope)) ? node.trueExpr : node.falseExpr, scope);
    }
  }

  #member({ object, property, computed }: Node<"MemberExpression">, scope: Scope): Value {
    const value = this.#value(object, scope);
    if (value === undefined && this.isStrict) throw new TypeError("an undefined value has no members");
    if (typeof value === "string") this.#paidFor(value);
    if (property.type === "SliceExpression") {
      const [start, stop, step] = [property.start, property.stop, property.step].map(
        (bound) => bound && this.#value(bound, scope),
      );
      return this.#paidFor(sliceOf(value, start, stop, step));
    }
    if (!computed && property.type === "Identifier") return attributeOf(value, property.value);
    return itemOf(value, this.#value(property, scope));
  }

  #binary({ operator: { value: operator }, left, right }: Node<"BinaryExpression">, scope: Scope): Value | Markup {
    const a = this.#evaluate(left, scope);
    if (operator === "and" || operator === "or") {
      return isTrue(plain(a)) === (operator === "or") ? a : this.#evaluate(right, scope);
    }
    const b = this.#evaluate(right, scope);
    if (operator === "+" && (a instanceof Markup || b instanceof Markup)) {
      return new Markup(this.#paidFor(escaped(a) + escaped(b)));
    }
    const apply = OPERATORS[operator as keyof typeof OPERATORS];
    // The library reads `0 < x < 9` as `(0 < x) < 9`.
    if (ORDERINGS.has(operator) && left.type === "BinaryExpression" && ORDERINGS.has(left.operator.value)) {
      return a && apply(this.#value(left.right, scope), plain(b));
    }
    if (operator.endsWith("in") && !(b instanceof Map)) this.#paidFor(plain(b));
    const result = apply(plain(a), plain(b));
    // Joining two strings copies neither.
    return typeof result === "string" && (operator === "+" || operator === "~") ? result : this.#paidFor(result);
  }

  #call({ callee, args }: Call, scope: Scope, caller?: Callable): Value {
    const called = this.#value(callee, scope);
    if (typeof called !== "function") {
      const name = callee.type === "MemberExpression" ? callee.property : callee;
      throw new TypeError(`cannot call ${name.type === "Identifier" ? name.value : "it"}: it is ${typeName(called)}`);
    }
    const { positional, keywords } = this.#arguments(args, scope);
    return this.#paidFor(called(positional, caller ? keywords.set("caller", caller) : keywords));
  }

  #filter(filter: Name | Call, operand: Value, scope: Scope): Value | Markup {
    const name = (filter.type === "Identifier" ? filter : (filter.callee as Name)).value;
    const { positional, keywords } = this.#arguments(filter.type === "Identifier" ? [] : filter.args, scope);
    if (operand === undefined && name === "tojson" && this.isStrict)
      throw new TypeError("an undefined value is no JSON");
    if (name !== "length" && !name.startsWith("is ")) this.#paidFor(operand);
    const result = this.#paidFor(applyFilter(name, [operand, ...positional], keywords));
    return MARKING_FILTERS.has(name) ? new Markup(str(result)) : result;
  }

  #arguments(args: readonly Argument[], scope: Scope): { positional: Value[]; keywords: Map<string, Value> } {
    const positional: Value[] = [];
    const keywords = new Map<string, Value>();
    for (const arg of args) {
      if (arg.type === "KeywordArgumentExpression") keywords.set(arg.key.value, this.#value(arg.value, scope));
      else if (arg.type === "SpreadExpression") positional.push(...itemsOf(this.#value(arg.argument, scope)));
      else if (arg.type !== "KeywordSpreadExpression") positional.push(this.#value(arg, scope));
      else for (const [key, item] of pairsOf(this.#value(arg.argument, scope))) keywords.set(str(key), item);
    }
    return { positional, keywords };
  }

  #paidFor<T extends Value>(value: T): T {
    if (typeof value === "string") this.#spend(value.length / CHARACTERS_PER_STEP);
    else if (Array.isArray(value)) this.#spend(value.length / ITEMS_PER_STEP);
    return value;
  }

  #spend(steps: number): void {
    this.#steps += steps;
    if (this.#steps > this.maxSteps) {
      throw new TooManySteps(`rendering must take at most ${this.maxSteps} steps, got more`);
    }
  }
}

function loopState(items: readonly Value[], index: number): Namespace {
  return new Namespace(
    new Map<Value, Value>()
      .set("index", index + 1)
      .set("index0", index)
      .set("revindex", items.length - index)
      .set("revindex0", items.length - index - 1)
      .set("first", index === 0)
      .set("last", index === items.length - 1)
      .set("length", items.length)
      .set("previtem", items[index - 1])
      .set("nextitem", items[index + 1])
      .set("cycle", (args) => args[index % args.length]),
  );
}

function plain(value: Value | Markup): Value {
  return value instanceof Markup ? value.text : value;
}

function escaped(value: Value | Markup): string {
  return value instanceof Markup ? value.text : escapeHtml(str(OPERATORS["+"]("", value)));
}
