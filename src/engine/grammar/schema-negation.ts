import { createSchema, type Demands, JSON_TYPES, NOTHING, type Schema, skip } from "./schema.js";

/** It also ends the negation of a schema that refers to itself. */
const MAX_DEPTH = 12;

/** An automaton or a count cannot say that these fail. */
const BEYOND_NEGATION: (keyof Demands)[] = [
  "exclusive",
  "inexact",
  "patternProperties",
  "additionalProperties",
  "propertyNames",
  "prefixItems",
  "items",
  "uniqueItems",
  "contains",
];

const COUNTS = [
  ["object", "minProperties", "maxProperties"],
  ["array", "minItems", "maxItems"],
  ["string", "minLength", "maxLength"],
] as const;

const negations = new WeakMap<Schema, Schema | undefined>();

/** Turns a schema's `not` and `if` into choices: either the test holds and `then` does, or it fails and `else` holds. */
export function resolveConditions(schema: Schema, depth = 0): void {
  const { path } = schema;
  const choices = schema.conditions.flatMap(({ keyword, test, ifHolds, ifFails }) => {
    const fails = negationOf(test, depth + 1);
    if (!fails) {
      skip(schema, keyword, "with a schema that a grammar cannot negate");
      return [];
    }
    if (ifHolds === NOTHING) return [fails];
    return [createSchema(path, { options: [allOf(path, [test, ifHolds]), allOf(path, [fails, ifFails])] })];
  });
  schema.conditions = [];
  schema.also.push(...choices);
}

/** A schema for exactly the values that `schema` rejects, if there is one. */
export function negationOf(schema: Schema, depth = 0): Schema | undefined {
  if (depth > MAX_DEPTH) return undefined;
  if (!negations.has(schema)) negations.set(schema, negate(schema, depth));
  return negations.get(schema);
}

function negate(schema: Schema, depth: number): Schema | undefined {
  resolveConditions(schema, depth);
  const { path, demands, also } = schema;
  if (BEYOND_NEGATION.some((name) => demands[name])) return undefined;
  const inner = (part: Schema): Schema | undefined => negationOf(part, depth + 1);
  if (demands.options) {
    const parts = demands.options.map(inner);
    return parts.includes(undefined) ? undefined : allOf(path, parts);
  }
  const failingProperties = Array.from(demands.properties ?? [], ([name, value]) => {
    const fails = inner(value);
    return fails && createSchema(path, { types: ["object"], required: [name], properties: new Map([[name, fails]]) });
  });
  const options = [
    ...waysToFail(demands).map((way) => createSchema(path, way)),
    ...failingProperties,
    ...also.map(inner),
  ];
  if (!options.every((option) => option !== undefined)) return undefined;
  return options.length === 1 ? options[0] : createSchema(path, { options });
}

/** For the demands that hold no schemas. */
function waysToFail(demands: Demands): Demands[] {
  const { types, values, excluded, required = [], absent = [], patterns = [], bounds = [], divisors = [] } = demands;
  const ways: Demands[] = [];
  const number: Demands = { types: ["number", "integer"] };
  if (types) {
    const hasIntegers = types.includes("integer");
    ways.push({ types: JSON_TYPES.filter((type) => !types.includes(type) && !(hasIntegers && type === "number")) });
    if (hasIntegers && !types.includes("number")) ways.push({ ...number, divisors: [{ value: 1, negated: true }] });
  }
  if (values) ways.push({ excluded: values });
  if (excluded) ways.push({ values: excluded });
  for (const name of required) ways.push({ types: ["object"], absent: [name] });
  for (const name of absent) ways.push({ types: ["object"], required: [name] });
  for (const pattern of patterns) ways.push({ types: ["string"], patterns: [withoutMatch(pattern)] });
  for (const { value, side, exclusive } of bounds) {
    ways.push({ ...number, bounds: [{ value, side: side === "lower" ? "upper" : "lower", exclusive: !exclusive }] });
  }
  for (const { value, negated } of divisors) ways.push({ ...number, divisors: [{ value, negated: !negated }] });
  for (const [type, minName, maxName] of COUNTS) {
    const [min, max] = [demands[minName], demands[maxName]];
    if (min) ways.push({ types: [type], [maxName]: min - 1 });
    if (max !== undefined) ways.push({ types: [type], [minName]: max + 1 });
  }
  return ways;
}

/** Matches the texts in which `pattern` finds no match. */
export function withoutMatch(pattern: string): string {
  return `^(?![^]*(?:${pattern}))`;
}

function allOf(path: string, parts: (Schema | undefined)[]): Schema {
  return { ...createSchema(path), also: parts.filter((part) => part !== undefined) };
}
