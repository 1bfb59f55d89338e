import { isJsonObject } from "../../common/json.js";
import { quote } from "../../common/stator-error.js";
import type { Bound } from "./number-patterns.js";
import { parseRegex, UnsupportedRegex } from "./regex-parser.js";
import { type Demands, JSON_TYPES, type JsonType } from "./schema.js";
import { malformed, unenforced } from "./schema-errors.js";
import { DESCRIPTIVE_FORMATS, FORMAT_PATTERNS, MAX_HOSTNAME_LENGTH } from "./string-formats.js";

const UNENFORCED = [
  "$dynamicRef",
  "$recursiveRef",
  "contains",
  "dependencies",
  "dependentRequired",
  "dependentSchemas",
  "formatExclusiveMaximum",
  "formatExclusiveMinimum",
  "formatMaximum",
  "formatMinimum",
  "if",
  "maxProperties",
  "minProperties",
  "multipleOf",
  "not",
  "patternProperties",
  "unevaluatedItems",
  "unevaluatedProperties",
  "uniqueItems",
];

/** Rules, worded for an error, with their tests. */
const COUNT = [
  "must be an integer of 0 or more",
  (value: unknown) => Number.isInteger(value) && Number(value) >= 0,
] as const;
const NUMBER = ["must be a number", Number.isFinite] as const;
/** In draft 4 and OpenAPI 3.0 it is a boolean, which says how to take `minimum` or `maximum`. */
const EXCLUSIVE = [NUMBER[0], (value: unknown) => Number.isFinite(value) || typeof value === "boolean"] as const;
const TEXT = ["must be a string", (value: unknown) => typeof value === "string"] as const;
const LIST = [
  "must be an array that is not empty",
  (value: unknown) => Array.isArray(value) && value.length > 0,
] as const;
const RULES: Record<string, readonly [string, (value: unknown) => boolean]> = {
  type: [
    `must be one or more of ${JSON_TYPES.join(", ")}`,
    (value) => [value].flat().every((type) => JSON_TYPES.includes(type as JsonType)),
  ],
  required: ["must be an array of strings", (value) => Array.isArray(value) && value.every(TEXT[1])],
  properties: ["must be an object", isJsonObject],
  prefixItems: ["must be an array", Array.isArray],
  enum: LIST,
  allOf: LIST,
  anyOf: LIST,
  oneOf: LIST,
  $ref: TEXT,
  format: TEXT,
  pattern: TEXT,
  minItems: COUNT,
  maxItems: COUNT,
  minLength: COUNT,
  maxLength: COUNT,
  minimum: NUMBER,
  maximum: NUMBER,
  exclusiveMinimum: EXCLUSIVE,
  exclusiveMaximum: EXCLUSIVE,
};

/** A schema object that has passed `checkKeywords`. */
export interface Keywords extends Pick<Demands, "required" | "minItems" | "maxItems" | "minLength" | "maxLength"> {
  [keyword: string]: unknown;
  type?: JsonType | JsonType[];
  properties?: Record<string, unknown>;
  enum?: unknown[];
  $ref?: string;
  format?: string;
  pattern?: string;
}

/** A keyword that JSON Schema does not define is an annotation, and passes. */
export function checkKeywords(raw: Record<string, unknown>, path: string): Keywords {
  for (const [keyword, [rule, holds]] of Object.entries(RULES)) {
    if (raw[keyword] !== undefined && !holds(raw[keyword])) throw malformed(path, keyword, rule, raw[keyword]);
  }
  const harmless: Record<string, boolean> = {
    uniqueItems: raw.uniqueItems === false,
    minProperties: raw.minProperties === 0,
    multipleOf: raw.multipleOf === 1 && raw.type === "integer",
    not: allowsNothing(raw),
  };
  const refused = UNENFORCED.find((keyword) => raw[keyword] !== undefined && !harmless[keyword]);
  if (refused) throw unenforced(path, refused);
  return raw;
}

/** How zod writes `never` and `undefined`. */
function allowsNothing({ not }: Record<string, unknown>): boolean {
  return not === true || (isJsonObject(not) && Object.keys(not).length === 0);
}

/** Reads the keywords whose values are not schemas themselves. */
export function plainDemands(raw: Keywords, path: string): Demands {
  const { minItems, maxItems, minLength, format } = raw;
  const types = allowsNothing(raw) ? [] : typesOf(raw);
  const patterns = patternsOf(raw, path, types?.includes("string") ?? true);
  const bounds = boundsOf(raw);
  return {
    types,
    values: valuesOf(raw, path),
    required: requiredOf(raw),
    minItems,
    maxItems,
    minLength,
    maxLength: format === "hostname" ? Math.min(raw.maxLength ?? Infinity, MAX_HOSTNAME_LENGTH) : raw.maxLength,
    patterns: patterns.length > 0 ? patterns : undefined,
    bounds: bounds.length > 0 ? bounds : undefined,
  };
}

/** Pydantic leaves a union's tag out of `required` if it has a default, yet cannot read a value without it. */
function requiredOf({ required, discriminator, oneOf, anyOf }: Keywords): string[] | undefined {
  const tag = (oneOf ?? anyOf) && isJsonObject(discriminator) ? discriminator.propertyName : undefined;
  return typeof tag === "string" ? [...(required ?? []), tag] : required;
}

function typesOf({ type, nullable }: Keywords): JsonType[] | undefined {
  if (type === undefined) return undefined;
  const types = [type].flat();
  if (types.includes("number")) types.push("integer");
  return nullable === true ? [...types, "null"] : types;
}

function valuesOf(raw: Keywords, path: string): unknown[] | undefined {
  const only = JSON.stringify(raw.const);
  const values =
    only === undefined ? raw.enum : (raw.enum ?? [raw.const]).filter((value) => JSON.stringify(value) === only);
  // JSON.parse has already rounded such a number.
  if (values?.some((value) => typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER)) {
    throw unenforced(path, only === undefined ? "enum" : "const", "with a number beyond 2^53");
  }
  return values;
}

function patternsOf({ pattern, format, allOf }: Keywords, path: string, mayBeString: boolean): string[] {
  try {
    if (pattern !== undefined) parseRegex(pattern);
  } catch (error) {
    if (error instanceof UnsupportedRegex) throw unenforced(path, "pattern", `with ${error.message}`);
    throw error instanceof SyntaxError ? malformed(path, "pattern", "must be a regular expression", pattern) : error;
  }
  const ofFormat = FORMAT_PATTERNS.get(format ?? "");
  // zod has formats of its own, and spells out each of them in patterns.
  const spelled = pattern !== undefined || (Array.isArray(allOf) && allOf.every((part) => part?.pattern !== undefined));
  if (format !== undefined && mayBeString && !ofFormat && !spelled && !DESCRIPTIVE_FORMATS.has(format)) {
    throw unenforced(path, "format", `with the value ${quote(format)}`);
  }
  return [pattern, ofFormat].filter((source) => source !== undefined);
}

function boundsOf(raw: Keywords): Bound[] {
  const bounds = [
    { value: raw.minimum, side: "lower", exclusive: raw.exclusiveMinimum === true },
    { value: raw.maximum, side: "upper", exclusive: raw.exclusiveMaximum === true },
    { value: raw.exclusiveMinimum, side: "lower", exclusive: true },
    { value: raw.exclusiveMaximum, side: "upper", exclusive: true },
  ].filter((bound): bound is Bound => typeof bound.value === "number");
  const [, sign, bits] = /^(u?)int(8|16|32|64)$/.exec(raw.format ?? "") ?? [];
  if (!bits) return bounds;
  const limit = 2 ** (Number(bits) - (sign ? 0 : 1));
  return [
    ...bounds,
    { value: sign ? 0 : -limit, side: "lower", exclusive: false },
    { value: limit, side: "upper", exclusive: true },
  ];
}
