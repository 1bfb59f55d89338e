import type { ObjectBody } from "../answer/call-format.js";
import { isJsonObject, objectInOrder, parseInOrder } from "../common/json.js";
import type { Chat, Tool } from "../gen/stator/v1/generate_pb.js";
import { LOOSER_LEVELS, loosen, WHOLE } from "./loose-schemas.js";

export type Schema = Record<string, unknown>;

const NO_ARGUMENTS = { const: {} };
export const ANY_ARGUMENTS = { type: "object", additionalProperties: true };

/** Keywords that say nothing of which objects fit. */
const REMARKS = new Set(["$schema", "title", "description", "type"]);
/** Keywords whose values are data, in which "$ref" is a key like any other. */
const DATA_KEYWORDS = new Set(["const", "enum", "default", "examples"]);
/** Keywords whose values are schemas by name, in which "const" is a name like any other. */
const NAMING_KEYWORDS = new Set(["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"]);

/** The schema of a tool's arguments. Unless the tool is strict, a worker may skip what it cannot enforce. */
export function argumentsSchema(tool: Tool): Schema {
  const schema = declaredSchema(tool);
  return tool.strict || schema === NO_ARGUMENTS ? schema : loosen(schema, WHOLE);
}

/** The same chat, asking less of the tools that are not strict at each `step` from 0. Undefined past the last. */
export function looserChat(chat: Chat, step: number): Chat | undefined {
  const level = LOOSER_LEVELS[step];
  if (!level || chat.tools.every(({ strict }) => strict)) return undefined;
  const tools = chat.tools.map((tool) => {
    const schema = declaredSchema(tool);
    if (tool.strict || schema === NO_ARGUMENTS) return tool;
    return { ...tool, parameters: JSON.stringify(loosen(schema, level)) };
  });
  return { ...chat, tools };
}

/** Arguments are an object, whatever a tool's parameters leave unsaid. */
function declaredSchema({ parameters }: Tool): Schema {
  const schema = parseInOrder(parameters || "{}") as Schema;
  const { properties, required, additionalProperties, ...rest } = schema;
  if (Object.keys(rest).some((keyword) => !REMARKS.has(keyword))) return schema;
  if (!isEmpty(properties) || !isEmpty(required) || additionalProperties) return { type: "object", ...schema };
  // SDKs write "no parameters" in several ways, but a bare {"type": "object"} is any object.
  return schema.type && properties === undefined && additionalProperties === undefined ? ANY_ARGUMENTS : NO_ARGUMENTS;
}

function isEmpty(value: unknown): boolean {
  return Object.keys(value ?? {}).length === 0;
}

/** One schema for a call of any of the tools without markers, or else for a value of `other`. */
export function bareCallSchema(tools: ReadonlyMap<string, Schema>, body: ObjectBody, other?: Schema): Schema {
  const [argumentsKey] = body.argumentsKeys;
  const $defs: Schema = {};
  const embed = (name: string, { $id, $schema, ...schema }: Schema): Schema => {
    $defs[name] = moved(schema, `#/$defs/${name}`);
    return { $ref: `#/$defs/${name}` };
  };
  const anyOf: Schema[] = [...tools].map(([name, schema], index) => ({
    type: "object",
    properties: { [body.nameKey]: { const: name }, [argumentsKey]: embed(`tool${index}`, schema) },
    required: [body.nameKey, argumentsKey],
    additionalProperties: false,
  }));
  if (other) anyOf.push(embed("answer", other));
  return { anyOf, $defs };
}

/** A copy of a schema whose references to itself hold when it stands at `root` in another. */
function moved(schema: unknown, root: string): unknown {
  if (Array.isArray(schema)) return schema.map((item) => moved(item, root));
  if (!isJsonObject(schema)) return schema;
  return mapValues(schema, (value, keyword) => {
    if (keyword === "$ref" && typeof value === "string") return value.replace(/^#(?=\/|$)/, () => root);
    if (DATA_KEYWORDS.has(keyword)) return value;
    const isByName = NAMING_KEYWORDS.has(keyword) && isJsonObject(value);
    return isByName ? mapValues(value, (named) => moved(named, root)) : moved(value, root);
  });
}

function mapValues(object: Schema, change: (value: unknown, key: string) => unknown): Schema {
  return objectInOrder(Object.entries(object).map(([key, value]) => [key, change(value, key)]));
}
