import { holdsJsonObject, MAX_JSON_DEPTH, measureJson, nestsDeeperThan } from "../common/json.js";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import {
  type Chat,
  type Constraint,
  type Tag,
  type TaggedSchemas,
  type TagList,
  ToolChoice,
} from "../gen/stator/v1/generate_pb.js";
import { checkCount, MAX_EMBEDDED_VALUES, MAX_SCHEMA_LENGTH, MAX_TOOLS } from "./request-limits.js";

const TOOL_NAME = /^[\w.:-]{1,128}$/;
const MAX_MARKER_LENGTH = 1024;

/** Call it before any of that JSON is parsed. */
export function checkEmbeddedJson({ tools, messages, templateVariables }: Chat): void {
  const calls = messages.flatMap(({ toolCalls }) => toolCalls);
  checkValueCounts({
    tools: tools.map(({ parameters }) => parameters),
    template_variables: [templateVariables],
    messages: calls.map((call) => call.arguments),
  });
}

/** The limit is for all the texts together. The error names the field at which they pass it. */
function checkValueCounts(textsByField: Record<string, string[]>): void {
  let count = 0;
  for (const [field, texts] of Object.entries(textsByField)) {
    for (const json of texts) {
      const { values, integers } = measureJson(json, MAX_EMBEDDED_VALUES - count);
      count += values + integers;
    }
    if (count <= MAX_EMBEDDED_VALUES) continue;
    const rule = `must have at most ${MAX_EMBEDDED_VALUES} keys and values in schemas, arguments and variables`;
    throw new StatorError(Code.InvalidArgument, `${field} ${rule}, got ${count} or more`, { field });
  }
}

export function checkTools({ tools, toolChoice, allowedTools }: Chat): void {
  checkCount("tools", tools.length, MAX_TOOLS);
  const length = tools.reduce((sum, { description, parameters }) => sum + description.length + parameters.length, 0);
  checkCount("tools", length, MAX_SCHEMA_LENGTH, "characters");
  const names = new Set<string>();
  for (const [index, { name, parameters }] of tools.entries()) {
    const field = `tools[${index}]`;
    if (!TOOL_NAME.test(name)) throw invalid(`${field}.name`, "must be 1 to 128 letters, digits or any of _-.:", name);
    if (names.has(name)) throw invalid(`${field}.name`, "must differ from those of the other tools", name);
    names.add(name);
    if (parameters !== "") checkJsonObject(`${field}.parameters`, parameters);
  }
  if (!(toolChoice in ToolChoice)) throw invalid("tool_choice", "must be auto, none or required", toolChoice);
  if (toolChoice === ToolChoice.REQUIRED && tools.length === 0)
    throw invalid("tools", "must have at least 1 item when a call is required", 0);
  const unknown = allowedTools.find((name) => !names.has(name));
  if (unknown !== undefined) throw invalid("allowed_tools", "must name only tools that are given", unknown);
}

export function checkConstraint({ form }: Constraint): void {
  if (form.case === undefined) throw invalid("constraint", "must have a json_schema or be tagged", undefined);
  if (form.case === "jsonSchema") {
    checkValueCounts({ json_schema: [form.value] });
    checkJsonObject("json_schema", form.value);
  } else if (form.case === "tagged") checkTagged(form.value);
  else checkTagList(form.value);
}

function checkTagged({ trigger, tags }: TaggedSchemas): void {
  if (trigger === "") throw invalid("tagged.trigger", "must not be empty", "");
  checkTags("tagged.tags", tags, trigger);
}

function checkTagList({ trigger, begin, tags, separator, end, members }: TagList): void {
  const { open = "", close = "", textOpen = "", textClose = "" } = members ?? {};
  const markers = [trigger, begin, separator, end, open, close, members?.separator, textOpen, textClose].join("");
  checkCount("tag_list", markers.length, MAX_MARKER_LENGTH, "characters of markers");
  if (begin !== "" && !begin.startsWith(trigger)) throw invalid("tag_list.begin", "must start with the trigger", begin);
  if (members && !open.includes("{key}")) throw invalid("tag_list.members.open", "must hold {key}", open);
  if (textClose !== "" || tags.some(({ textMembers }) => textMembers.length > 0)) {
    if (!textOpen.includes("{key}")) throw invalid("tag_list.members.text_open", "must hold {key}", textOpen);
    if (textClose.trim() === "") throw invalid("tag_list.members.text_close", "must not be blank", textClose);
  }
  checkTags("tag_list.tags", tags, begin === "" ? trigger : "");
}

function checkTags(list: string, tags: readonly Tag[], trigger: string): void {
  if (tags.length === 0 || tags.length > MAX_TOOLS)
    throw invalid(list, `must have 1 to ${MAX_TOOLS} items`, tags.length);
  const length = tags.reduce((sum, { jsonSchema }) => sum + jsonSchema.length, 0);
  checkCount(list, length, MAX_SCHEMA_LENGTH, "characters");
  checkValueCounts({ [list]: tags.map(({ jsonSchema }) => jsonSchema) });
  for (const [index, { begin, jsonSchema, end, textMembers }] of tags.entries()) {
    const field = `${list}[${index}]`;
    checkCount(`${field}.text_members`, textMembers.join().length, jsonSchema.length, "characters");
    if (!begin.startsWith(trigger)) throw invalid(`${field}.begin`, "must start with the trigger", begin);
    if (begin.length + end.length > MAX_MARKER_LENGTH)
      throw invalid(field, `must have at most ${MAX_MARKER_LENGTH} characters in begin and end`, begin + end);
    checkJsonObject(`${field}.json_schema`, jsonSchema);
  }
}

export function checkJsonObject(field: string, json: string): void {
  checkCount(field, json.length, MAX_SCHEMA_LENGTH, "characters");
  if (nestsDeeperThan(json, MAX_JSON_DEPTH)) throw invalid(field, `must nest at most ${MAX_JSON_DEPTH} deep`, json);
  if (!holdsJsonObject(json)) throw invalid(field, "must be a JSON object", json);
}
