import { isJsonObject } from "../common/json.js";
import { followPointer } from "./schema-keywords.js";

type Schema = Record<string, unknown>;

/** The most schemas that are looked at for one value. */
const MAX_BRANCHES = 64;
/** A grammar counts the characters of bare text one rule at a time, which is too slow beyond this. */
const MAX_COUNTED_LENGTH = 64;

/** What a tool's schema says of one argument, as far as reading and writing it without quotes depends on that. */
export interface Parameter {
  schema: unknown;
  isRequired: boolean;
  /** The JSON types that it may have, with "number" for integers too. Empty if the schema does not say. */
  types: ReadonlySet<string>;
  /** Whether it is a string, or else null, that a grammar can hold to its schema without quotes. */
  isText: boolean;
}

/** In the schema's order. It takes any JSON, since the schema of a tool that is not strict is never checked. */
export function parametersOf(root: unknown): Map<string, Parameter> {
  const objects = branchesOf(root, root);
  const required = new Set(objects.flatMap((object) => (Array.isArray(object.required) ? object.required : [])));
  const listed = objects.flatMap(({ properties }) => (isJsonObject(properties) ? Object.entries(properties) : []));
  const parameters = new Map<string, Parameter>();
  for (const [key, schema] of listed) {
    const branches = branchesOf(schema, root);
    const earlier = parameters.get(key);
    const types = new Set([...(earlier?.types ?? []), ...branches.flatMap(typesOf)]);
    const isCountable = branches.every(
      ({ minLength, maxLength }) => !(Number(maxLength ?? minLength) > MAX_COUNTED_LENGTH),
    );
    const isText = isStringOrNull(types) && isCountable && earlier?.isText !== false;
    parameters.set(key, { schema, isRequired: required.has(key), types, isText });
  }
  return parameters;
}

export function isStringOrNull(types: ReadonlySet<string>): boolean {
  return types.has("string") && types.size === (types.has("null") ? 2 : 1);
}

/** A schema and those that it is made of by `$ref`, `allOf`, `anyOf` and `oneOf`. */
export function branchesOf(schema: unknown, root: unknown): Schema[] {
  const reached = new Set<Schema>(isJsonObject(schema) ? [schema] : []);
  for (const { $ref, allOf, anyOf, oneOf } of reached) {
    const lists = [allOf, anyOf, oneOf].flatMap((list) => (Array.isArray(list) ? list.slice(0, MAX_BRANCHES) : []));
    for (const next of [typeof $ref === "string" ? followPointer(root, $ref) : undefined, ...lists]) {
      if (isJsonObject(next) && reached.size < MAX_BRANCHES) reached.add(next);
    }
  }
  return [...reached];
}

function typesOf(schema: Schema): string[] {
  const values = "const" in schema ? [schema.const] : schema.enum;
  if (Array.isArray(values)) return [...new Set(values.map(jsonTypeOf))];
  const named = [schema.type ?? [], schema.nullable === true ? "null" : []].flat();
  return named.map((type) => (type === "integer" ? "number" : String(type)));
}

export function jsonTypeOf(value: unknown): string {
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : typeof value;
}

/** A marker of `MemberSyntax` for one argument. */
export function withKey(marker: string, key: string): string {
  return marker.replaceAll("{key}", () => key);
}
