// What gateways and workers both know of JSON Schema.
import { unescape as unescapeUri } from "node:querystring";
import { isJsonObject } from "../common/json.js";

export const JSON_TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"] as const;

export type JsonType = (typeof JSON_TYPES)[number];

/**
 * Where this is true in a schema object, a worker skips those of the object's own keywords that it cannot enforce.
 * To an engine that does not know it, it is an annotation.
 */
export const BEST_EFFORT = "x-best-effort";
/** In place of true, where a keyword has been taken out. To negate what is left would forbid values that are valid. */
export const INCOMPLETE = "incomplete";

/** A rule, worded for an error, with its test. */
type Rule = readonly [rule: string, holds: (value: unknown) => boolean];

const isNames = (value: unknown): boolean => Array.isArray(value) && value.every((name) => typeof name === "string");

const COUNT: Rule = ["must be an integer of 0 or more", (value) => Number.isInteger(value) && Number(value) >= 0];
const NUMBER: Rule = ["must be a number", Number.isFinite];
/** In draft 4 and OpenAPI 3.0 it is a boolean, which says how to take `minimum` or `maximum`. */
const EXCLUSIVE: Rule = [NUMBER[0], (value) => Number.isFinite(value) || typeof value === "boolean"];
const TEXT: Rule = ["must be a string", (value) => typeof value === "string"];
const LIST: Rule = ["must be an array that is not empty", (value) => Array.isArray(value) && value.length > 0];
const OBJECT: Rule = ["must be an object", isJsonObject];

/** What the value of each keyword must be. */
export const KEYWORD_RULES: ReadonlyMap<string, Rule> = new Map(
  Object.entries<Rule>({
    type: [
      `must be one or more of ${JSON_TYPES.join(", ")}`,
      (value) => [value].flat().every((type) => JSON_TYPES.includes(type as JsonType)),
    ],
    required: ["must be an array of strings", isNames],
    properties: OBJECT,
    patternProperties: OBJECT,
    dependentSchemas: OBJECT,
    dependentRequired: [
      "must be an object of arrays of strings",
      (value) => isJsonObject(value) && Object.values(value).every(isNames),
    ],
    dependencies: [
      "must be an object of schemas or arrays of strings",
      (value) => isJsonObject(value) && Object.values(value).every((each) => isNames(each) || isSchema(each)),
    ],
    prefixItems: ["must be an array", Array.isArray],
    uniqueItems: ["must be true or false", (value) => typeof value === "boolean"],
    enum: LIST,
    allOf: LIST,
    anyOf: LIST,
    oneOf: LIST,
    $ref: TEXT,
    format: TEXT,
    pattern: TEXT,
    minProperties: COUNT,
    maxProperties: COUNT,
    minItems: COUNT,
    maxItems: COUNT,
    minContains: COUNT,
    maxContains: COUNT,
    minLength: COUNT,
    maxLength: COUNT,
    minimum: NUMBER,
    maximum: NUMBER,
    exclusiveMinimum: EXCLUSIVE,
    exclusiveMaximum: EXCLUSIVE,
    multipleOf: ["must be a number above 0", (value) => Number.isFinite(value) && Number(value) > 0],
  }),
);

export function isSchema(value: unknown): value is Record<string, unknown> | boolean {
  return isJsonObject(value) || typeof value === "boolean";
}

/** JSON.parse has rounded such a number, so it is no longer the one that was written. */
export function isRounded(value: unknown): boolean {
  return typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
}

/** Whether a `$ref` is a JSON pointer into its own schema. */
export function isLocalPointer(reference: string): boolean {
  return /^#(?:\/|$)/.test(reference);
}

/** What a local pointer leads to, if anything. */
export function followPointer(root: unknown, reference: string): unknown {
  let target = root;
  for (const step of reference.split("/").slice(1)) {
    const name = unescapeUri(step).replaceAll("~1", "/").replaceAll("~0", "~");
    if (typeof target !== "object" || target === null || !Object.hasOwn(target, name)) return undefined;
    target = (target as Record<string, unknown>)[name];
  }
  return target;
}
