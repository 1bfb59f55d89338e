import { isJsonObject, nestsDeeperThan, parseInOrder } from "../../common/json.js";
import { invalid, quote } from "../../common/stator-error.js";
import { followPointer, isLocalPointer, isSchema } from "../../request/schema-keywords.js";
import { ANY_VALUE, createSchema, NOTHING, type Schema, skip } from "./schema.js";
import { malformed, unenforced } from "./schema-errors.js";
import { canFollow, checkKeywords, isBestEffort, type Keywords, plainDemands } from "./schema-keywords.js";
import { resolveConditions } from "./schema-negation.js";

const MAX_NESTING = 128;
/** Each doubles the rules of its object. */
const MAX_DEPENDENCIES = 6;

/** Parses and checks a JSON Schema, and resolves its references. What nothing refers to is not read. */
export function readSchema(json: string): Schema {
  if (nestsDeeperThan(json, MAX_NESTING)) throw invalid("json_schema", `must nest at most ${MAX_NESTING} deep`, json);
  let root: unknown;
  try {
    root = parseInOrder(json);
  } catch {
    throw invalid("json_schema", "must be JSON", json);
  }
  if (!isSchema(root)) throw invalid("json_schema", "must be a JSON object", root);

  const schemas = new Map<unknown, Schema>();
  const schemaOf = (raw: unknown, path: string): Schema =>
    schemas.get(raw) ?? schemas.set(raw, createSchema(path, raw === false ? { types: [] } : {})).get(raw)!;
  const top = schemaOf(root, "#");
  const unevaluated = new Map<Schema, Schema>();
  // Reading one schema adds those inside it, which this loop then reaches.
  for (const [raw, schema] of schemas) {
    if (!isJsonObject(raw)) continue;
    const rest = fill(schema, checkKeywords(raw, schema.path), root, schemaOf);
    if (rest) unevaluated.set(schema, rest);
  }
  for (const [schema, rest] of unevaluated) applyToUnevaluated(schema, rest, unevaluated);
  for (const schema of schemas.values()) resolveConditions(schema);
  const cleared = new Set<Schema>();
  for (const schema of schemas.values()) refuseLoops(schema, new Set(), cleared);
  return top;
}

/** Returns the schema of `unevaluatedProperties`, which cannot be applied until the rest has been read. */
function fill(
  schema: Schema,
  raw: Keywords,
  root: unknown,
  schemaOf: (raw: unknown, path: string) => Schema,
): Schema | undefined {
  const { path } = schema;
  const inner = (keyword: string, value: unknown, innerPath: string): Schema => {
    if (isSchema(value)) return schemaOf(value, innerPath);
    throw malformed(path, keyword, "must lead to a schema", value);
  };
  const one = (keyword: string): Schema | undefined =>
    raw[keyword] === undefined ? undefined : inner(keyword, raw[keyword], `${path}/${keyword}`);
  const many = (keyword: string): Schema[] | undefined =>
    (raw[keyword] as unknown[] | undefined)?.map((value, index) =>
      inner(keyword, value, `${path}/${keyword}/${index}`),
    );
  const named = (keyword: string): [string, Schema][] =>
    Object.entries(raw[keyword] ?? {}).map(([name, value]) => {
      // A dependency may be a list of the names that it requires.
      if (keyword.startsWith("dependen") && Array.isArray(value))
        return [name, createSchema(path, { required: value })];
      const step = name.replaceAll("~", "~0").replaceAll("/", "~1");
      return [name, inner(keyword, value, `${path}/${keyword}/${step}`)];
    });

  // Before draft 2020-12 a tuple was an array of `items`.
  const oldTuple = Array.isArray(raw.items);
  const contains = one("contains");
  const allPatterns = named("patternProperties");
  const byPattern = allPatterns.filter(([pattern]) => canFollow(pattern, "patternProperties", raw, path));
  schema.isBestEffort = isBestEffort(raw);
  schema.demands = {
    ...plainDemands(raw, path),
    properties: raw.properties && new Map(named("properties")),
    patternProperties: byPattern.length > 0 ? new Map(byPattern) : undefined,
    // The names of a pattern that is skipped cannot be told from additional ones.
    additionalProperties: byPattern.length < allPatterns.length ? ANY_VALUE : one("additionalProperties"),
    propertyNames: one("propertyNames"),
    prefixItems: many(oldTuple ? "items" : "prefixItems"),
    items: one(oldTuple ? "additionalItems" : "items"),
    contains: contains && { schema: contains, min: raw.minContains ?? 1, max: raw.maxContains ?? Infinity },
  };
  schema.also = many("allOf") ?? [];
  if (raw.$ref !== undefined) schema.also.push(inner("$ref", resolve(root, raw.$ref, path), raw.$ref));
  for (const keyword of ["anyOf", "oneOf"]) {
    const options = many(keyword);
    const exclusive = keyword === "oneOf" || undefined;
    if (options) schema.also.push(createSchema(path, { options, exclusive }, schema.isBestEffort));
  }
  for (const keyword of ["dependentRequired", "dependentSchemas", "dependencies"]) {
    addDependencies(schema, keyword, named(keyword));
  }
  const [not, test] = [one("not"), raw.then === undefined && raw.else === undefined ? undefined : one("if")];
  if (not) schema.conditions.push({ keyword: "not", test: not, ifHolds: NOTHING });
  if (test) schema.conditions.push({ keyword: "if", test, ifHolds: one("then"), ifFails: one("else") });
  return raw.unevaluatedProperties === true ? undefined : one("unevaluatedProperties");
}

/** Each is a choice: its property is absent, or is there with all that depends on it. */
function addDependencies(schema: Schema, keyword: string, dependencies: [string, Schema][]): void {
  const { path } = schema;
  if (dependencies.length > MAX_DEPENDENCIES) skip(schema, keyword, `for more than ${MAX_DEPENDENCIES} properties`);
  for (const [name, dependent] of dependencies.slice(0, MAX_DEPENDENCIES)) {
    const present = { ...createSchema(path, { types: ["object"], required: [name] }), also: [dependent] };
    schema.also.push(createSchema(path, { options: [createSchema(path, { absent: [name] }), present] }));
  }
}

/** Where no choice decides which properties are evaluated, the keyword is `additionalProperties` for all the parts. */
function applyToUnevaluated(schema: Schema, rest: Schema, unevaluated: ReadonlyMap<Schema, Schema>): void {
  const reached = new Set([schema]);
  for (const part of reached) for (const other of part.also) reached.add(other);
  const parts = [...reached];
  if (parts.some((part) => part.demands.additionalProperties || (part !== schema && unevaluated.has(part)))) return;
  if (parts.some(({ demands, conditions }) => demands.options || conditions.length > 0)) {
    skip(schema, "unevaluatedProperties", "beside a choice or a condition");
    return;
  }
  const anything = createSchema(schema.path);
  const evaluated = (name: "properties" | "patternProperties"): Map<string, Schema> =>
    new Map(parts.flatMap(({ demands }) => [...(demands[name]?.keys() ?? [])].map((key) => [key, anything])));
  const [properties, patternProperties] = [evaluated("properties"), evaluated("patternProperties")];
  schema.also.push(createSchema(schema.path, { properties, patternProperties, additionalProperties: rest }));
}

function resolve(root: unknown, reference: string, path: string): unknown {
  if (!isLocalPointer(reference)) {
    throw unenforced(path, "$ref", `unless it is a pointer into the same schema, got ${quote(reference)}`);
  }
  const target = followPointer(root, reference);
  if (target === undefined) throw malformed(path, "$ref", "must point to something", reference);
  return target;
}

/** A schema may refer to itself only from inside an array or an object. */
function refuseLoops(schema: Schema, entered: Set<Schema>, cleared: Set<Schema>): void {
  if (cleared.has(schema)) return;
  if (entered.has(schema)) throw malformed(schema.path, "$ref", "must not lead straight back to itself", schema.path);
  entered.add(schema);
  for (const next of [...schema.also, ...(schema.demands.options ?? [])]) refuseLoops(next, entered, cleared);
  cleared.add(schema);
}
