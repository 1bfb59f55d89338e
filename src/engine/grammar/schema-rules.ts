import { StatorError } from "../../common/stator-error.js";
import { type ArrayState, arrayStart } from "./array-states.js";
import { objectShape } from "./object-shape.js";
import { literal, type RuleSet, type Sequence } from "./rule-set.js";
import { type Conjunction, type Demands, type JsonType, type Schema, typeOf, Unenforceable } from "./schema.js";
import { unenforced } from "./schema-errors.js";
import { negationOf } from "./schema-negation.js";
import { isImpossible, mayOverlap } from "./schema-overlap.js";
import { SchemaValues, stringLimits } from "./schema-values.js";
import type { StringRules } from "./string-rules.js";

const MAX_INDENT = 20;
/** A string with more could pass the time limit for compiling, so its keywords are skipped if they may be. */
const MAX_OPEN_PLACES = 128;

const KEYWORDS_OF: Partial<Record<JsonType, (keyof Demands)[]>> = {
  object: [
    "properties",
    "patternProperties",
    "additionalProperties",
    "propertyNames",
    "required",
    "absent",
    "minProperties",
    "maxProperties",
  ],
  array: ["prefixItems", "items", "minItems", "maxItems", "uniqueItems", "contains"],
  string: ["patterns", "minLength", "maxLength"],
  number: ["bounds", "divisors"],
};

/**
 * Writes JSON Schemas as grammar rules. XGrammar's own converter is not used: it allows control characters and broken
 * UTF-8 in strings, any character for a bounded number's point, and endless white space in free-form values. It also
 * silently ignores keywords, and takes seconds over a `maxLength`.
 */
export class SchemaRules {
  readonly #values: SchemaValues;

  constructor(
    private readonly rules: RuleSet,
    private readonly strings: StringRules,
  ) {
    this.#values = new SchemaValues(strings);
  }

  value(schema: Conjunction): string {
    return this.define("", schema, (enforced) => this.#alternatives(enforced));
  }

  /** The rule for one way to write a schema, which `way` names. Keywords that cannot be enforced are skipped if they may be. */
  define(way: string, schema: Conjunction, alternatives: (schema: Conjunction) => Sequence[]): string {
    return this.rules.define(way + schema.key, () => {
      try {
        return alternatives(schema);
      } catch (error) {
        if (!(error instanceof Unenforceable)) throw error;
        const looser = schema.without(error.demand);
        if (!looser) throw error.refusal;
        return [[this.define(way, looser, alternatives)]];
      }
    });
  }

  #alternatives(schema: Conjunction): Sequence[] {
    const { choice } = schema;
    if (choice) return optionsOf(schema, choice).map((option) => [this.value(option)]);
    const constants = this.#values.constants(schema);
    if (constants) return constants.map((value) => [constant(value)]);
    return typesToWrite(schema).flatMap((type) => this.#ofType(schema, type));
  }

  #ofType(schema: Conjunction, type: JsonType): Sequence[] {
    if (type === "string") return [[this.#string(schema)]];
    if (type === "number" || type === "integer") return [[this.#number(schema, type === "integer")]];
    const excluded = schema.all("excluded").flat();
    if (type === "boolean" || type === "null") {
      const values = type === "null" ? [null] : [true, false];
      return values.filter((value) => !excluded.includes(value)).map((value) => [constant(value)]);
    }
    if (excluded.some((value) => typeOf(value) === type)) {
      throw schema.cannotEnforce("excluded", "with an object or array that must not match", "enum or const");
    }
    return type === "object" ? this.#object(schema) : this.#array(schema);
  }

  #string(schema: Conjunction): string {
    const limits = stringLimits(schema);
    const looser = schema.without("patterns") ?? schema.without("minLength");
    if (looser && (unlessTooComplex(() => this.strings.openPlaces(limits)) ?? Infinity) > MAX_OPEN_PLACES) {
      return this.#string(looser);
    }
    return this.strings.quoted(limits);
  }

  #number(schema: Conjunction, integer: boolean): string {
    const [bounds, divisors] = [schema.all("bounds").flat(), schema.all("divisors").flat()];
    const excluded = schema.all("excluded").flatMap((values) => values.filter((value) => typeof value === "number"));
    const write = (): string => this.strings.number({ integer, bounds, divisors, excluded });
    const rule = divisors.length > 0 ? unlessTooComplex(write) : write();
    if (!rule) throw schema.cannotEnforce("divisors", "with so many remainders; give closer bounds", "multipleOf");
    return rule;
  }

  /** Properties come in the order of the schema, and any others after them. */
  #object(schema: Conjunction): Sequence[] {
    const { rules } = this;
    const { listed, others, min, max } = objectShape(schema, this.#values);
    const space = this.#space('["}]');
    const other = rules.oneOf(
      ...others.map(({ name, value }) => [this.value(name), this.#afterName(this.value(value))]),
    );
    const { key } = schema;

    /** The rest of the object, from this listed property on, when it has `count` already. */
    const rest = (index: number, count: number): string =>
      rules.define(`properties ${key} ${index} ${count}`, () => {
        const next = max === Infinity ? Math.min(count + 1, Math.max(min, 1)) : count + 1;
        const add = (...sequence: Sequence): Sequence[] =>
          count < max ? [[...(count > 0 ? [literal(","), space] : []), ...sequence]] : [];
        const property = listed[index];
        if (property) {
          const { name, value, isRequired } = property;
          const written = rules.oneOf([constant(name), this.#afterName(this.value(value)), rest(index + 1, next)]);
          return [...add(written), ...(isRequired ? [] : [[rest(index + 1, count)]])];
        }
        const close = count > 0 ? [space, literal("}")] : [literal("}")];
        const mayAdd = others.length > 0 && count + 1 >= min && count < max;
        return [...(count >= min ? [close] : []), ...(mayAdd ? add(other, rest(index, next)) : [])];
      });
    return [[literal("{"), space, rest(0, 0)]];
  }

  #afterName(value: string): string {
    return this.rules.oneOf([literal(":"), value], [literal(": "), value]);
  }

  #array(schema: Conjunction): Sequence[] {
    const close = [this.#space("[\\]]"), literal("]")];
    const space = this.#space('["{\\[0-9tfn\\-]');
    const { key } = schema;
    const rest = (state: ArrayState): string =>
      this.rules.define(`items ${key} ${state.key}`, () => {
        const lead = state.isEmpty ? [space] : [literal(","), space];
        const steps = state.steps().map(([item, next]) => [this.value(item), rest(next)]);
        const more = steps.length > 1 ? [[this.rules.oneOf(...steps)]] : steps;
        return [...(state.mayEnd ? [close] : []), ...more.map((step) => [...lead, ...step])];
      });
    return [[literal("["), rest(arrayStart(schema, this.#values))]];
  }

  /** Nothing, a space, or a line feed and an indent. */
  #space(follower: string): string {
    const { rules } = this;
    const rule = (key: string, alternatives: () => Sequence[]): string =>
      rules.followedBy(rules.define(`${key} ${follower}`, alternatives), follower);
    const indent = (left: number): string =>
      rule(`indent ${left}`, () => (left > 0 ? [[], ["[ \\t]", indent(left - 1)]] : [[]]));
    return rule("space", () => [[], [literal(" ")], [literal("\n"), indent(MAX_INDENT)]]);
  }
}

function constant(value: unknown): string {
  return literal(JSON.stringify(value));
}

/** The options that can hold. For a oneOf, each comes with the negation of those that it may overlap. */
export function optionsOf(schema: Conjunction, choice: Schema): Conjunction[] {
  const options = schema.split(choice);
  if (!choice.demands.exclusive) return options.filter((option) => !isImpossible(option));
  const overlap = (): Unenforceable =>
    new Unenforceable(
      "exclusive",
      unenforced(choice.path, "oneOf", "when a value could match two of its schemas; use anyOf"),
    );
  const apart = options.map((option) => {
    const rivals = choice.demands.options!.filter(
      (_, index) => options[index] !== option && mayOverlap(option, options[index]!),
    );
    const negations = rivals.map((rival) => negationOf(rival));
    if (negations.includes(undefined)) throw overlap();
    return option.and(...negations);
  });
  // Options that cancel each other out were meant as an anyOf.
  if (apart.every(isImpossible) && !options.every(isImpossible)) throw overlap();
  return apart.filter((option) => !isImpossible(option));
}

function unlessTooComplex<Result>(work: () => Result): Result | undefined {
  try {
    return work();
  } catch (error) {
    if (error instanceof StatorError) return undefined;
    throw error;
  }
}

function speaksOf(schema: Conjunction, type: JsonType): boolean {
  return KEYWORDS_OF[type]?.some((keyword) => schema.has(keyword)) ?? false;
}

/** A schema with `properties` and no `type` allows a string too, but its author means an object. */
function typesToWrite(schema: Conjunction): JsonType[] {
  const { types } = schema;
  const meant = schema.all("types").length > 0 ? [] : types.filter((type) => speaksOf(schema, type));
  return meant.length > 0 ? meant : types.filter((type) => type !== "integer" || !types.includes("number"));
}
