import { anyOf } from "../../common/any-of.js";
import { isWithin, numberPatterns } from "./number-patterns.js";
import { literal, type RuleSet, type Sequence } from "./rule-set.js";
import { Conjunction, createSchema, type Demands, type JsonType } from "./schema.js";
import { unenforced } from "./schema-errors.js";
import { mayOverlap } from "./schema-overlap.js";
import type { StringLimits, StringRules } from "./string-rules.js";

const MAX_INDENT = 20;
/** An array with a larger maxItems ends here, as each item that is counted takes rules of its own. */
const MAX_COUNTED_ITEMS = 1024;

const KEYWORDS_OF: Partial<Record<JsonType, (keyof Demands)[]>> = {
  object: ["properties", "required", "additionalProperties", "propertyNames"],
  array: ["prefixItems", "items", "minItems", "maxItems"],
  string: ["patterns", "minLength", "maxLength"],
  number: ["bounds"],
};

/**
 * Writes JSON Schemas as grammar rules. XGrammar's own converter is not used: it allows control characters and broken
 * UTF-8 in strings, any character for a bounded number's point, and endless white space in free-form values. It also
 * silently ignores keywords, and takes seconds over a `maxLength`.
 */
export class SchemaRules {
  constructor(
    private readonly rules: RuleSet,
    private readonly strings: StringRules,
  ) {}

  value(schema: Conjunction): string {
    return this.rules.define(schema.key, () => {
      const { choice, values } = schema;
      if (choice) {
        const options = schema.split(choice);
        if (
          choice.demands.exclusive &&
          options.some((a, index) => options.slice(0, index).some((b) => mayOverlap(a, b)))
        ) {
          throw unenforced(choice.path, "oneOf", "when a value could match two of its schemas; use anyOf");
        }
        return options.map((option) => [this.value(option)]);
      }
      if (values) return values.filter((value) => this.#allows(schema, value)).map((value) => [constant(value)]);
      return typesToWrite(schema).flatMap((type) => this.#ofType(schema, type));
    });
  }

  #ofType(schema: Conjunction, type: JsonType): Sequence[] {
    if (type === "object") return this.#object(schema);
    if (type === "array") return this.#array(schema);
    if (type === "string") return [[this.strings.quoted(stringLimits(schema))]];
    if (type === "boolean") return [[constant(true)], [constant(false)]];
    if (type === "null") return [[constant(null)]];
    return [[this.strings.bare(numberPatterns(type === "integer", schema.all("bounds").flat()))]];
  }

  /** Whether a constant satisfies the keywords beside it. */
  #allows(schema: Conjunction, value: unknown): boolean {
    if (typeof value === "string") return this.strings.allows(value, stringLimits(schema));
    if (typeof value === "number")
      return schema
        .all("bounds")
        .flat()
        .every((bound) => isWithin(value, bound));
    if (typeof value === "object" && value !== null && speaksOf(schema, Array.isArray(value) ? "array" : "object")) {
      const { path } = schema.members.find(({ demands }) => demands.values)!;
      throw unenforced(path, "enum or const", "with an object or array that other keywords also describe");
    }
    return true;
  }

  #allowsName(names: Conjunction, name: string): boolean {
    const { choice, values, types } = names;
    if (choice?.demands.exclusive) throw unenforced(choice.path, "oneOf", "for the names of listed properties");
    if (choice) return names.split(choice).some((option) => this.#allowsName(option, name));
    return types.includes("string") && (values?.includes(name) ?? true) && this.#allows(names, name);
  }

  /** Properties come in the order of the schema, and any others after them. */
  #object(schema: Conjunction): Sequence[] {
    const { rules } = this;
    const required = new Set(schema.all("required").flat());
    const names = [...new Set([...schema.all("properties").flatMap((map) => [...map.keys()]), ...required])];
    const nameSchema = new Conjunction(schema.all("propertyNames"));
    const space = this.#space('["}]');
    const other = this.#otherProperty(schema, names);

    // The rest of the object, when it has no property yet and when it has one.
    let first = rules.oneOf([literal("}")]);
    let later = rules.oneOf([space, literal("}")]);
    if (other) {
      const close = later;
      const more: string = rules.define(`more ${other}`, () => [[close], [literal(","), space, other, more]]);
      [first, later] = [rules.oneOf([first], [other, more]), more];
    }
    for (const name of names.reverse()) {
      const value = this.#allowsName(nameSchema, name) ? this.value(schema.property(name)) : rules.oneOf();
      const rest = rules.oneOf([constant(name), this.#afterName(value), later]);
      const skips = !required.has(name);
      first = skips ? rules.oneOf([rest], [first]) : rest;
      later = rules.oneOf([literal(","), space, rest], ...(skips ? [[later]] : []));
    }
    return [[literal("{"), space, first]];
  }

  /** Beside listed properties, others are written only if the schema says what they hold. */
  #otherProperty(schema: Conjunction, listed: string[]): string | undefined {
    const additional = schema.all("additionalProperties");
    const value = new Conjunction(additional);
    const invited =
      listed.length > 0 ? value.members.length > 0 : additional.length > 0 || schema.all("properties").length === 0;
    if (!invited || value.types.length === 0) return undefined;
    // A listed name that came again would replace its value.
    const patterns = listed.length > 0 ? [`^(?!(?:${anyOf(listed)})$)`] : undefined;
    const name = new Conjunction([...schema.all("propertyNames"), createSchema("#", { types: ["string"], patterns })]);
    return this.rules.oneOf([this.value(name), this.#afterName(this.value(value))]);
  }

  #afterName(value: string): string {
    return this.rules.oneOf([literal(":"), value], [literal(": "), value]);
  }

  #array(schema: Conjunction): Sequence[] {
    const min = Math.max(0, ...schema.all("minItems"));
    const fixed = Math.max(min, 1, ...schema.all("prefixItems").map(({ length }) => length));
    const limit = Math.min(...schema.all("maxItems"));
    const max = limit === Infinity ? limit : Math.min(limit, Math.max(fixed, MAX_COUNTED_ITEMS));
    const close = [this.#space("[\\]]"), literal("]")];
    const space = this.#space('["{\\[0-9tfn\\-]');
    const { key } = schema;
    const after = (count: number): string =>
      this.rules.define(`items ${key} ${count}`, () => {
        const next = max === Infinity && count >= fixed ? count : count + 1;
        const more = (): Sequence => [
          ...(count > 0 ? [literal(",")] : []),
          space,
          this.value(schema.item(count)),
          after(next),
        ];
        return [...(count >= min ? [close] : []), ...(count < max ? [more()] : [])];
      });
    return [[literal("["), after(0)]];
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

function stringLimits(schema: Conjunction): StringLimits {
  return {
    patterns: schema.all("patterns").flat(),
    minLength: Math.max(0, ...schema.all("minLength")),
    maxLength: Math.min(...schema.all("maxLength")),
  };
}

function speaksOf(schema: Conjunction, type: JsonType): boolean {
  return KEYWORDS_OF[type]?.some((keyword) => schema.all(keyword).length > 0) ?? false;
}

/** A schema with `properties` and no `type` allows a string too, but its author means an object. */
function typesToWrite(schema: Conjunction): JsonType[] {
  const { types } = schema;
  const meant = schema.all("types").length > 0 ? [] : types.filter((type) => speaksOf(schema, type));
  return meant.length > 0 ? meant : types.filter((type) => type !== "integer" || !types.includes("number"));
}
