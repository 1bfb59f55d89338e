// The schema of a tool that is not strict must never have a request refused. Engines differ in what they can enforce,
// and some limits show only when a grammar is compiled, so the gateway offers less at each refusal.
import { isJsonObject, objectInOrder } from "../common/json.js";
import {
  BEST_EFFORT,
  followPointer,
  INCOMPLETE,
  isLocalPointer,
  isRounded,
  isSchema,
  KEYWORD_RULES,
} from "../request/schema-keywords.js";

type Schema = Record<string, unknown>;

/** How much of a schema is kept. */
export interface Level {
  /** Without it, all of them. */
  keywords?: ReadonlySet<string>;
}

/** Keywords by what they hold: a schema or a list of them, or schemas by name. */
const IN_PLACE = ["allOf", "anyOf", "oneOf"];
const NESTING = new Set([
  ...IN_PLACE,
  ...["not", "if", "then", "else", "additionalProperties", "propertyNames", "unevaluatedProperties"],
  ...["items", "prefixItems", "additionalItems", "contains", "unevaluatedItems"],
]);
const NAMING = new Set(["properties", "patternProperties", "dependentSchemas", "dependencies"]);
/** References are rewritten to lead into a new `$defs` at the root, so what placed them before must go. */
const PLACING = new Set(["$defs", "definitions", "$id", "id"]);

const SHAPE = [
  ...["type", "nullable", "enum", "const", "$ref", "anyOf", "allOf"],
  ...["properties", "required", "additionalProperties", "items", "prefixItems", "additionalItems"],
];
const BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"];
const NO_TROUBLE = new Set([...SHAPE, ...BOUNDS, "$schema", "title", "description", "default", "examples"]);

const COMMON_FORMAT = /^(?:date|time|date-time|duration|email|hostname|ipv[46]|uri|uri-reference|uuid|u?int\d+)$/;
/** Word boundaries, backreferences, lookbehind, flags, and the anchors and groups of other dialects. */
const RARE_IN_PATTERNS = /\\[bB1-9kAZz]|\(\?(?:<[=!]|[a-zA-Z#>-])/;
/** How many schemas are searched for a reference that leads straight back to itself. */
const MAX_LOOP_SEARCH = 32;

/** Everything that is well formed. */
export const WHOLE: Level = {};

/** Each asks less than the one before. The last leaves any object. */
export const LOOSER_LEVELS: readonly Level[] = [
  [...SHAPE, ...BOUNDS, "maxLength", "minLength", "format", "propertyNames", "pattern"],
  [...SHAPE, ...BOUNDS, "maxLength"],
  SHAPE,
  ["type", "nullable", "properties", "required", "additionalProperties"],
  [],
].map((keywords) => ({ keywords: new Set(keywords) }));

/** A copy of a tool's parameters without what is malformed or beyond `level`. It takes time in proportion to its size. */
export function loosen(root: Schema, level: Level): Schema {
  const copies = new Map<Schema, Schema>();
  /** The schemas that references lead to, with their names in `$defs`. */
  const targets = new Map<Schema, string>();

  function copyOf(schema: unknown): unknown {
    if (!isJsonObject(schema)) return schema !== false && (schema === true || {});
    if (copies.has(schema)) return copies.get(schema);
    const written = Object.entries(level.keywords ? inCommonTerms(schema) : schema).filter(
      ([keyword]) => !PLACING.has(keyword),
    );
    const entries = written
      .filter(([keyword, value]) => keeps(level, keyword, value))
      .map(([keyword, value]): [string, unknown] => [keyword, copyValue(schema, keyword, value)])
      .filter(([, value]) => value !== undefined);
    if (level === WHOLE && entries.length < written.length) entries.push([BEST_EFFORT, INCOMPLETE]);
    else if (entries.some(([keyword]) => !NO_TROUBLE.has(keyword))) entries.push([BEST_EFFORT, true]);
    return copies.set(schema, Object.fromEntries(entries)).get(schema);
  }

  function copyValue(owner: Schema, keyword: string, value: unknown): unknown {
    if (keyword === "$ref") return referenceFrom(owner);
    if (NAMING.has(keyword)) {
      const isNames = (each: unknown): boolean => keyword === "dependencies" && Array.isArray(each);
      return objectInOrder(Object.entries(value as Schema).map(([name, s]) => [name, isNames(s) ? s : copyOf(s)]));
    }
    if (!NESTING.has(keyword)) return value;
    if (Array.isArray(value) && (keyword === "items" || KEYWORD_RULES.has(keyword))) return value.map(copyOf);
    return isSchema(value) ? copyOf(value) : undefined;
  }

  function referenceFrom(owner: Schema): string | undefined {
    const target = targetOf(owner, root);
    if (!target || leadsTo(target, owner, root)) return undefined;
    if (target === root) return "#";
    if (!targets.has(target)) targets.set(target, `d${targets.size}`);
    return `#/$defs/${targets.get(target)}`;
  }

  const top = copyOf(root) as Schema;
  // Copying one target may add others, which this loop then reaches.
  for (const target of targets.keys()) copyOf(target);
  const $defs: Schema = {};
  for (const [target, name] of targets) {
    // A target may also stand in its own place. That becomes a reference too, so that nothing is written twice.
    const copy = copies.get(target)!;
    $defs[name] = { ...copy };
    for (const keyword of Object.keys(copy)) delete copy[keyword];
    copy.$ref = `#/$defs/${name}`;
  }
  return { ...top, type: "object", ...(targets.size > 0 && { $defs }) };
}

function keeps({ keywords }: Level, keyword: string, value: unknown): boolean {
  if (KEYWORD_RULES.get(keyword)?.[1](value) === false) return false;
  if ((keyword === "enum" || keyword === "const") && [value].flat().some(isRounded)) return false;
  if (!keywords) return true;
  if (!keywords.has(keyword)) return false;
  if (keyword === "format") return COMMON_FORMAT.test(value as string);
  return keyword !== "pattern" || !RARE_IN_PATTERNS.test(value as string);
}

/** Says what it can of `oneOf` and `patternProperties` in keywords that every engine has. */
function inCommonTerms(schema: Schema): Schema {
  const { oneOf, patternProperties, additionalProperties } = schema;
  const common: Schema = { anyOf: oneOf, ...schema };
  if (isJsonObject(patternProperties) && Object.keys(patternProperties).length > 0) {
    const others = additionalProperties ? [additionalProperties] : [];
    common.additionalProperties = { anyOf: [...Object.values(patternProperties), ...others] };
  }
  return common;
}

function targetOf({ $ref }: Schema, root: Schema): Schema | undefined {
  const target = typeof $ref === "string" && isLocalPointer($ref) ? followPointer(root, $ref) : undefined;
  return isJsonObject(target) ? target : undefined;
}

/** Whether a value of `start` is checked against `goal` too, with no array or object between them. */
function leadsTo(start: Schema, goal: Schema, root: Schema): boolean {
  const reached = new Set([start]);
  for (const schema of reached) {
    if (reached.size > MAX_LOOP_SEARCH) break;
    const lists = IN_PLACE.map((keyword) => schema[keyword]).filter(Array.isArray);
    const parts = lists.flatMap((list) => list.slice(0, MAX_LOOP_SEARCH));
    for (const next of [targetOf(schema, root), ...parts]) if (isJsonObject(next)) reached.add(next);
  }
  return reached.has(goal);
}
