import { MAX_COUNTED } from "./array-states.js";
import { Conjunction, createSchema, NOTHING } from "./schema.js";
import { withoutMatch } from "./schema-negation.js";
import type { SchemaValues } from "./schema-values.js";

/** Each pattern, and each pair of them, takes an automaton. */
const MAX_NAME_PATTERNS = 8;
const MAX_LISTED_NAMES = 64;

/** Which properties an object is written with, whatever the syntax. */
export interface ObjectShape {
  /** They come first, in this order. */
  listed: { name: string; value: Conjunction; isRequired: boolean }[];
  /** Any number of these may follow. As a name may come twice, only the first counts towards `min`. */
  others: { name: Conjunction; value: Conjunction }[];
  min: number;
  /** Infinity unless there could be too many. */
  max: number;
}

export function objectShape(schema: Conjunction, values: SchemaValues): ObjectShape {
  const { min, max } = schema.range("minProperties", "maxProperties");
  const required = new Set(schema.all("required").flat());
  const nameSchema = new Conjunction([...schema.all("propertyNames"), createSchema("#", { types: ["string"] })]);
  const declared = schema.all("properties").flatMap((map) => [...map.keys()]);
  // Only names that are listed can be counted.
  const possible = min > 1 ? (values.list(nameSchema, MAX_LISTED_NAMES) as string[] | undefined) : undefined;
  const names = [...new Set([...declared, ...required, ...(possible ?? [])])];
  const listed = names.map((name) => ({
    name,
    value: values.allows(nameSchema, name) ? schema.property(name) : new Conjunction([NOTHING]),
    isRequired: required.has(name),
  }));
  const others = possible ? [] : otherProperties(schema, nameSchema, names, min > names.length);
  if (others.length > 0 && min > names.length + 1) {
    throw schema.cannotEnforce("minProperties", "when it needs two or more properties that are not listed");
  }
  const needsCount = max < (others.length > 0 ? Infinity : names.length);
  return { listed, others, min, max: needsCount ? Math.min(max, names.length + MAX_COUNTED) : Infinity };
}

/** Beside listed properties, others are written only if the schema says what they hold, or needs them. */
function otherProperties(
  schema: Conjunction,
  nameSchema: Conjunction,
  listed: string[],
  areNeeded: boolean,
): ObjectShape["others"] {
  const patterns = [...new Set(schema.all("patternProperties").flatMap((map) => [...map.keys()]))];
  if (patterns.length > MAX_NAME_PATTERNS) {
    throw schema.cannotEnforce("patternProperties", `with more than ${MAX_NAME_PATTERNS} patterns`);
  }
  const additional = schema.all("additionalProperties");
  const isInvited =
    listed.length > 0
      ? new Conjunction(additional).members.length > 0
      : additional.length > 0 || !(schema.has("properties") || patterns.length > 0);
  // A name's value depends on which of the patterns it matches: none, one or two.
  const matchSets = patterns.flatMap((first, index) => [[first], ...patterns.slice(0, index).map((b) => [first, b])]);
  if (isInvited || (areNeeded && patterns.length === 0)) matchSets.push([]);
  // A listed name that came again would replace its value.
  const excluded = [...listed, ...schema.all("absent").flat()];
  return matchSets.flatMap((matched) => {
    const value = schema.unlistedProperty((pattern) => matched.includes(pattern));
    if (value.types.length === 0) return [];
    const tests = patterns.map((pattern) => (matched.includes(pattern) ? pattern : withoutMatch(pattern)));
    return { name: nameSchema.and(createSchema("#", { patterns: tests, excluded })), value };
  });
}
