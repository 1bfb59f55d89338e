import { unescape as unescapeUri } from "node:querystring";
import { isJsonObject, nestsDeeperThan, parseInOrder } from "../../common/json.js";
import { invalid, quote } from "../../common/stator-error.js";
import { createSchema, type Schema } from "./schema.js";
import { malformed, unenforced } from "./schema-errors.js";
import { checkKeywords, type Keywords, plainDemands } from "./schema-keywords.js";

const MAX_NESTING = 128;

/** Parses and checks a JSON Schema, and resolves its references. What nothing refers to is not read. */
export function readSchema(json: string): Schema {
  if (nestsDeeperThan(json, MAX_NESTING)) throw invalid("json_schema", `must nest at most ${MAX_NESTING} deep`, json);
  let root: unknown;
  try {
    root = parseInOrder(json);
  } catch {
    throw invalid("json_schema", "must be JSON", json);
  }
  if (!isJsonObject(root) && typeof root !== "boolean") throw invalid("json_schema", "must be a JSON object", root);

  const schemas = new Map<unknown, Schema>();
  const schemaOf = (raw: unknown, path: string): Schema =>
    schemas.get(raw) ?? schemas.set(raw, createSchema(path, raw === false ? { types: [] } : {})).get(raw)!;
  const top = schemaOf(root, "#");
  // Reading one schema adds those inside it, which this loop then reaches.
  for (const [raw, schema] of schemas) {
    if (isJsonObject(raw)) fill(schema, checkKeywords(raw, schema.path), root, schemaOf);
  }
  const cleared = new Set<Schema>();
  for (const schema of schemas.values()) refuseLoops(schema, new Set(), cleared);
  return top;
}

function fill(schema: Schema, raw: Keywords, root: unknown, schemaOf: (raw: unknown, path: string) => Schema): void {
  const { path } = schema;
  const inner = (keyword: string, value: unknown, innerPath: string): Schema => {
    if (isJsonObject(value) || typeof value === "boolean") return schemaOf(value, innerPath);
    throw malformed(path, keyword, "must lead to a schema", value);
  };
  const one = (keyword: string): Schema | undefined =>
    raw[keyword] === undefined ? undefined : inner(keyword, raw[keyword], `${path}/${keyword}`);
  const many = (keyword: string): Schema[] | undefined =>
    (raw[keyword] as unknown[] | undefined)?.map((value, index) =>
      inner(keyword, value, `${path}/${keyword}/${index}`),
    );
  const property = ([name, value]: [string, unknown]): [string, Schema] => {
    const step = name.replaceAll("~", "~0").replaceAll("/", "~1");
    return [name, inner("properties", value, `${path}/properties/${step}`)];
  };

  // Before draft 2020-12 a tuple was an array of `items`.
  const oldTuple = Array.isArray(raw.items);
  schema.demands = {
    ...plainDemands(raw, path),
    properties: raw.properties && new Map(Object.entries(raw.properties).map(property)),
    additionalProperties: one("additionalProperties"),
    propertyNames: one("propertyNames"),
    prefixItems: many(oldTuple ? "items" : "prefixItems"),
    items: one(oldTuple ? "additionalItems" : "items"),
  };
  schema.also = many("allOf") ?? [];
  if (raw.$ref !== undefined) schema.also.push(inner("$ref", resolve(root, raw.$ref, path), raw.$ref));
  for (const keyword of ["anyOf", "oneOf"]) {
    const options = many(keyword);
    if (options) schema.also.push(createSchema(path, { options, exclusive: keyword === "oneOf" }));
  }
}

function resolve(root: unknown, reference: string, path: string): unknown {
  if (!/^#(?:\/|$)/.test(reference)) {
    throw unenforced(path, "$ref", `unless it is a pointer into the same schema, got ${quote(reference)}`);
  }
  let target = root;
  for (const step of reference.split("/").slice(1)) {
    const name = unescapeUri(step).replaceAll("~1", "/").replaceAll("~0", "~");
    if (typeof target !== "object" || target === null || !Object.hasOwn(target, name)) {
      throw malformed(path, "$ref", "must point to something", reference);
    }
    target = (target as Record<string, unknown>)[name];
  }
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
