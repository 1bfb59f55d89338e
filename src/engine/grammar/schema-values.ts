import { isDeepStrictEqual } from "node:util";
import { anyOf } from "../../common/any-of.js";
import { isJsonObject } from "../../common/json.js";
import { fitsDivisor } from "./multiples.js";
import { isWithin } from "./number-patterns.js";
import { Conjunction, typeOf } from "./schema.js";
import type { StringLimits, StringRules } from "./string-rules.js";

/** Checks values that are known when a grammar is made: constants, and the names of properties. */
export class SchemaValues {
  constructor(private readonly strings: StringRules) {}

  allows(schema: Conjunction, value: unknown): boolean {
    const { choice } = schema;
    if (choice) {
      const matches = schema.split(choice).filter((option) => this.allows(option, value)).length;
      return choice.demands.exclusive ? matches === 1 : matches > 0;
    }
    const isIn = (values: unknown[]): boolean => values.some((other) => isSameValue(other, value));
    if (!schema.types.includes(typeOf(value)) || !schema.all("values").every(isIn)) return false;
    return !schema.all("excluded").some(isIn) && this.#fits(schema, value);
  }

  /** The values of `enum` and `const` that satisfy the keywords beside them. The schema has no choice left. */
  constants(schema: Conjunction): unknown[] | undefined {
    return schema.values?.filter((value) => this.#fits(schema, value));
  }

  /** Every value of a schema, each once, if it has no more than `most`. */
  list(schema: Conjunction, most: number): unknown[] | undefined {
    const { choice } = schema;
    const lists = choice
      ? schema.split(choice).map((option) => this.list(option, most))
      : [this.constants(schema) ?? candidatesOf(schema, most)];
    const values = lists.flat();
    if (lists.includes(undefined) || values.length > most) return undefined;
    const isFirst = (value: unknown, index: number): boolean =>
      values.findIndex((other) => isSameValue(other, value)) === index;
    return values.filter((value, index) => isFirst(value, index) && this.allows(schema, value));
  }

  /** Checks the keywords for the value's own type. */
  #fits(schema: Conjunction, value: unknown): boolean {
    if (typeof value === "string") return this.strings.allows(value, stringLimits(schema));
    if (Array.isArray(value)) return this.#fitsArray(schema, value);
    if (isJsonObject(value)) return this.#fitsObject(schema, value);
    if (typeof value !== "number") return true;
    const [bounds, divisors] = [schema.all("bounds").flat(), schema.all("divisors").flat()];
    return bounds.every((bound) => isWithin(value, bound)) && divisors.every((divisor) => fitsDivisor(value, divisor));
  }

  #fitsArray(schema: Conjunction, items: unknown[]): boolean {
    const { min, max } = schema.range("minItems", "maxItems");
    if (items.length < min || items.length > max) return false;
    const repeats = (item: unknown, index: number): boolean => items.slice(0, index).some((a) => isSameValue(a, item));
    if (schema.has("uniqueItems") && items.some(repeats)) return false;
    const hasEnough = schema.all("contains").every((contains) => {
      const { length } = items.filter((item) => this.allows(new Conjunction([contains.schema]), item));
      return length >= contains.min && length <= contains.max;
    });
    return hasEnough && items.every((item, index) => this.allows(schema.item(index), item));
  }

  #fitsObject(schema: Conjunction, object: Record<string, unknown>): boolean {
    const names = Object.keys(object);
    const { min, max } = schema.range("minProperties", "maxProperties");
    const required = schema.all("required").flat();
    if (names.length < min || names.length > max || !required.every((name) => names.includes(name))) return false;
    const nameSchema = new Conjunction(schema.all("propertyNames"));
    return names.every((name) => this.allows(nameSchema, name) && this.allows(schema.property(name), object[name]));
  }
}

export function stringLimits(schema: Conjunction): StringLimits {
  const { min: minLength, max: maxLength } = schema.range("minLength", "maxLength");
  const patterns = schema.all("patterns").flat();
  const excluded = schema.all("excluded").flatMap((values) => values.filter((value) => typeof value === "string"));
  if (excluded.length > 0) patterns.push(`^(?!(?:${anyOf(excluded)})$)`);
  return { patterns, minLength, maxLength };
}

function isSameValue(a: unknown, b: unknown): boolean {
  return a === b || isDeepStrictEqual(a, b);
}

/** For a schema of booleans, null and a short range of integers: a list that has all of its values. */
function candidatesOf(schema: Conjunction, most: number): unknown[] | undefined {
  const bounds = schema.all("bounds").flat();
  const ends = (side: string): number[] => bounds.filter((bound) => bound.side === side).map(({ value }) => value);
  const first = Math.ceil(Math.max(...ends("lower")));
  const length = Math.floor(Math.min(...ends("upper"))) - first + 1;
  const lists = schema.types.map((type): unknown[] | undefined => {
    if (type === "boolean") return [true, false];
    if (type === "null") return [null];
    return type === "integer" && length <= most ? Array.from({ length }, (_, index) => first + index) : undefined;
  });
  return lists.includes(undefined) ? undefined : lists.flat();
}
