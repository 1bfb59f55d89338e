import { isJsonObject } from "../../common/json.js";
import { BEST_EFFORT, INCOMPLETE, isRounded, KEYWORD_RULES } from "../../request/schema-keywords.js";
import type { Bound } from "./number-patterns.js";
import { parseRegex, UnsupportedRegex } from "./regex-parser.js";
import type { Demands, JsonType } from "./schema.js";
import { malformed, unenforced } from "./schema-errors.js";
import { FORMAT_PATTERNS, MAX_HOSTNAME_LENGTH } from "./string-formats.js";

const UNENFORCED = [
  "$dynamicRef",
  "$recursiveRef",
  "formatExclusiveMaximum",
  "formatExclusiveMinimum",
  "formatMaximum",
  "formatMinimum",
  "unevaluatedItems",
];

type Counts = Pick<Demands, `${"min" | "max"}${"Properties" | "Items" | "Length"}`>;

/** A schema object that has passed `checkKeywords`. */
export interface Keywords extends Counts {
  [keyword: string]: unknown;
  type?: JsonType | JsonType[];
  properties?: Record<string, unknown>;
  patternProperties?: Record<string, unknown>;
  required?: string[];
  minContains?: number;
  maxContains?: number;
  multipleOf?: number;
  enum?: unknown[];
  $ref?: string;
  format?: string;
  pattern?: string;
}

/** A keyword that JSON Schema does not define is an annotation, and passes. */
export function checkKeywords(raw: Record<string, unknown>, path: string): Keywords {
  for (const [keyword, [rule, holds]] of KEYWORD_RULES) {
    if (raw[keyword] !== undefined && !holds(raw[keyword])) throw malformed(path, keyword, rule, raw[keyword]);
  }
  const refused = UNENFORCED.find((keyword) => raw[keyword] !== undefined);
  if (refused && !isBestEffort(raw)) throw unenforced(path, refused);
  return raw;
}

export function isBestEffort(raw: Record<string, unknown>): boolean {
  return Boolean(raw[BEST_EFFORT]);
}

/** Whether a grammar can follow a pattern. Throws if it cannot and the keyword may not be skipped. */
export function canFollow(pattern: string, keyword: string, raw: Keywords, path: string): boolean {
  try {
    parseRegex(pattern);
    return true;
  } catch (error) {
    if (!(error instanceof UnsupportedRegex || error instanceof SyntaxError)) throw error;
    if (isBestEffort(raw)) return false;
    if (error instanceof UnsupportedRegex) throw unenforced(path, keyword, `with ${error.message}`);
    throw malformed(path, keyword, "must be a regular expression", pattern);
  }
}

/** Reads the keywords whose values are not schemas themselves. */
export function plainDemands(raw: Keywords, path: string): Demands {
  const { minProperties, maxProperties, minItems, maxItems, minLength, multipleOf, format, pattern } = raw;
  const ofFormat = FORMAT_PATTERNS.get(format ?? "");
  const patterns = pattern !== undefined && canFollow(pattern, "pattern", raw, path) ? [pattern] : [];
  const hasSkipped =
    raw[BEST_EFFORT] === INCOMPLETE ||
    (pattern !== undefined && patterns.length === 0) ||
    UNENFORCED.some((keyword) => keyword in raw);
  if (ofFormat) patterns.push(ofFormat);
  const bounds = boundsOf(raw);
  const required = requiredOf(raw);
  const dividesAll = multipleOf === undefined || (multipleOf === 1 && raw.type === "integer");
  return {
    types: typesOf(raw),
    values: valuesOf(raw, path),
    inexact: hasSkipped || ofFormat || required !== raw.required ? true : undefined,
    required,
    minProperties: minProperties || undefined,
    maxProperties,
    minItems,
    maxItems,
    uniqueItems: raw.uniqueItems ? true : undefined,
    minLength,
    maxLength: format === "hostname" ? Math.min(raw.maxLength ?? Infinity, MAX_HOSTNAME_LENGTH) : raw.maxLength,
    patterns: patterns.length > 0 ? patterns : undefined,
    bounds: bounds.length > 0 ? bounds : undefined,
    divisors: dividesAll ? undefined : [{ value: multipleOf }],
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
  if (values?.some(isRounded)) {
    throw unenforced(path, only === undefined ? "enum" : "const", "with a number beyond 2^53");
  }
  return values;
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
