import { create } from "@bufbuild/protobuf";
import { objectBodyOf } from "../answer/answer-syntax.js";
import { beforeEndTokens, type CallFormat, frameOf, memberSyntaxOf, triggerOf } from "../answer/call-format.js";
import type { CallRules } from "../answer/format-parser.js";
import { parseInOrder } from "../common/json.js";
import { invalid } from "../common/stator-error.js";
import {
  type Chat,
  type Constraint,
  TaggedSchemasSchema,
  TagListSchema,
  type Tool,
  ToolChoice,
} from "../gen/stator/v1/generate_pb.js";
import { type Parameter, parametersOf } from "../request/tool-parameters.js";
import { ANY_ARGUMENTS, argumentsSchema, bareCallSchema, type Schema } from "./call-schemas.js";

/** The constraint on an answer, and the calls that its parser looks for. */
export interface AnswerPlan {
  form: Constraint["form"] | undefined;
  rules: CallRules;
}

/** What a grammar depends on, beside the format. */
export interface WorkerTraits {
  /** As they are spelt. */
  endTokens: readonly string[];
  takesTagLists: boolean;
}

/**
 * For a chat that offers tools. `given` is the request's own constraint, which is for an answer that is no call.
 * If the chat's schemas were loosened, `declared` has the tools as they were, by which the answer is still read.
 */
export function planCalls(
  chat: Chat,
  format: CallFormat,
  given: Constraint["form"] | undefined,
  worker: WorkerTraits,
  declared: readonly Tool[] = chat.tools,
): AnswerPlan {
  if (given?.case && given.case !== "jsonSchema")
    throw invalid("constraint", "must be a json_schema in a chat with tools", given.case);
  const { allowedTools, singleToolCall: single } = chat;
  const required = chat.toolChoice === ToolChoice.REQUIRED;
  const allowed = new Set(allowedTools);
  const tools = chat.tools.filter(({ name }) => allowed.size === 0 || allowed.has(name));
  const names = new Set(tools.map(({ name }) => name));
  const isHeld = (tool: Tool): boolean => required || tool.strict || tool.parameters === "";
  const schemas = (): Map<string, Schema> =>
    new Map(tools.map((tool) => [tool.name, isHeld(tool) ? argumentsSchema(tool) : ANY_ARGUMENTS]));
  const rules: CallRules = {
    scope: "any",
    names,
    single,
    parametersOf: parameterReader(declared),
    isHeld: () => false,
  };

  const isBare = triggerOf(format) === undefined;
  const answerSchema = required ? undefined : given?.value;
  if (answerSchema !== undefined || (required && isBare && format.body.kind === "object" && !format.section)) {
    const other = answerSchema === undefined ? undefined : (parseInOrder(answerSchema) as Schema);
    return {
      form: { case: "jsonSchema", value: JSON.stringify(bareCallSchema(schemas(), objectBodyOf(format), other)) },
      rules: { ...rules, scope: "value", isExact: other !== undefined },
    };
  }

  const isRestricted = allowed.size > 0 || tools.some(({ strict }) => strict);
  if (!required && (!isRestricted || isBare)) return { form: undefined, rules };
  const held = new Set(tools.filter(isHeld).map(({ name }) => name));
  return {
    form: markedForm(format, schemas(), { required, single, parametersOf: rules.parametersOf }, worker),
    rules: { ...rules, scope: "triggered", isHeld: (name) => held.has(name) },
  };
}

/** A tool's schema is read only when the model calls it. */
function parameterReader(tools: readonly Tool[]): CallRules["parametersOf"] {
  const known = new Map<Tool | undefined, Map<string, Parameter>>();
  return (name) => {
    const tool = tools.find((candidate) => candidate.name === name);
    if (!known.has(tool)) known.set(tool, parametersOf(JSON.parse(tool?.parameters || "{}")));
    return known.get(tool)!;
  };
}

/** JSON arguments take the form that more workers have, unless that would keep the model from a second call. */
function markedForm(
  whole: CallFormat,
  schemas: ReadonlyMap<string, Schema>,
  choice: { required: boolean } & Pick<CallRules, "single" | "parametersOf">,
  { endTokens, takesTagLists }: WorkerTraits,
): Constraint["form"] {
  const format = beforeEndTokens(whole, endTokens);
  const { required } = choice;
  const single = choice.single || format.isLast;
  const { separator, section: { open: begin, close: end } = { open: "", close: "" } } = format;
  const trigger = triggerOf(format) ?? "";
  const members = memberSyntaxOf(format.body);
  // In free text, whatever a call has before its trigger is the model's own affair.
  const fromTrigger = (text: string): string => (required ? text : text.slice(text.indexOf(trigger)));
  // The parser decides which arguments have no quotes, since a looser schema may have lost a type or a length.
  const textMembersOf = (name: string, schema: Schema): string[] =>
    [...parametersOf(schema).keys()].filter((key) => choice.parametersOf(name).get(key)?.isText);
  const tags = [...schemas].map(([name, schema]) => ({
    ...frameOf(format, name),
    jsonSchema: JSON.stringify(schema),
    textMembers: members?.text ? textMembersOf(name, schema) : [],
  }));

  const repeatsAsTags = single || (begin + end === "" && (!required || separator === "\n"));
  if (!members && trigger !== "" && (repeatsAsTags || !takesTagLists)) {
    const wholeTags = tags.map((tag) => ({ ...tag, begin: fromTrigger(begin + tag.begin), end: tag.end + end }));
    const start = wholeTags[0]!.begin;
    const lead = start.slice(0, start.indexOf(trigger) + trigger.length);
    return { case: "tagged", value: create(TaggedSchemasSchema, { trigger: lead, tags: wholeTags, required, single }) };
  }
  const value = create(TagListSchema, {
    trigger: required ? "" : trigger,
    begin: begin && fromTrigger(begin),
    tags: begin ? tags : tags.map((tag) => ({ ...tag, begin: fromTrigger(tag.begin) })),
    separator,
    end,
    single,
    members: members && { ...members, textOpen: members.text?.open, textClose: members.text?.close },
  });
  return { case: "tagList", value };
}
