import { isJsonObject } from "../../../common/json.js";
import { invalid } from "../../../common/stator-error.js";

const BOUNDS = [
  ["minLength", "maxLength"],
  ["minItems", "maxItems"],
] as const;
/** The keywords that llama-server follows to a schema or a list of them, and to schemas by name. */
const NESTED = ["items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf"];
const NAMED = ["properties", "$defs", "definitions"];
/** An escape, a class or a count: the parts of a pattern that may hold a closing bracket. */
const BRACKETED = /\\.|\[(?:\\.|[^\]\\])*\]|\{[\d,]*\}/gs;

/**
 * Refuses the mistakes that llama-server does not check for. A broken pattern or crossed bounds can end it or hang it,
 * and an empty enum makes it drop the whole schema.
 */
export function checkSchema(root: unknown, path: string): void {
  // A set's iterator also visits what is added on the way.
  const references = new Set(["#"]);
  for (const reference of references) {
    const names = reference.split("/").slice(1);
    const target = names.reduce((parent, name) => (parent as Record<string, unknown> | undefined)?.[name], root);
    checkPart(target, [path, ...names].join("."), references);
  }
}

/** Adds to `references` those that lead outside the parts that are checked anyway. */
function checkPart(schema: unknown, path: string, references: Set<string>): void {
  if (Array.isArray(schema))
    for (const [index, each] of schema.entries()) checkPart(each, `${path}[${index}]`, references);
  if (!isJsonObject(schema)) return;
  if (typeof schema.$ref === "string" && /^#\/(?!(\$defs|definitions)\/[^/]*$)/.test(schema.$ref))
    references.add(schema.$ref);
  if (typeof schema.pattern === "string") checkPattern(schema.pattern, `${path}.pattern`);
  if ([schema.type].flat().includes("integer")) checkRange(schema, path);
  if (Array.isArray(schema.enum) && schema.enum.length === 0)
    throw invalid(`${path}.enum`, "must have at least 1 item", 0);
  for (const [least, most] of BOUNDS) {
    if (Number(schema[least] ?? 0) > Number(schema[most]))
      throw invalid(`${path}.${most}`, `must be at least ${schema[least] ?? 0}`, schema[most]);
  }
  for (const keyword of NESTED) checkPart(schema[keyword], `${path}.${keyword}`, references);
  for (const keyword of NAMED) {
    for (const [name, each] of Object.entries(schema[keyword] ?? {}))
      checkPart(each, `${path}.${keyword}.${name}`, references);
  }
}

function checkPattern(pattern: string, field: string): void {
  try {
    new RegExp(pattern);
  } catch {
    throw invalid(field, "must be a regular expression", pattern);
  }
  if (/[\]}]/.test(pattern.replace(BRACKETED, ""))) throw invalid(field, "must escape a literal ] or }", pattern);
}

/** Reads the bounds as llama-server does. One that is absent gives NaN, which crosses nothing. */
function checkRange(schema: Record<string, unknown>, path: string): void {
  const whole = (keyword: string): number => Math.trunc(Number(schema[keyword]));
  const least = "minimum" in schema ? whole("minimum") : whole("exclusiveMinimum") + 1;
  const most = "maximum" in schema ? whole("maximum") : whole("exclusiveMaximum") - 1;
  if (least > most) throw invalid(path, `must have a maximum of at least ${least}`, most);
}
