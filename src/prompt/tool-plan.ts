import { create } from "@bufbuild/protobuf";
import type { AnswerParser } from "../answer/answer-parser.js";
import { type CallFormat, frameOf } from "../answer/call-format.js";
import { CallParser, ONE_VALUE, syntaxOf } from "../answer/call-parser.js";
import { parseInOrder } from "../common/json.js";
import { invalid } from "../common/stator-error.js";
import { type Chat, type Constraint, TaggedSchemasSchema, ToolChoice } from "../gen/stator/v1/generate_pb.js";
import { ANY_ARGUMENTS, argumentsSchema, bareCallSchema, type Schema } from "./call-schemas.js";

/** The constraint on an answer, and the parser that reads it. */
export interface AnswerPlan {
  form: Constraint["form"] | undefined;
  newParser(): AnswerParser;
}

/** For a chat that offers tools. `given` is the request's own constraint, which is for an answer that is no call. */
export function planCalls(chat: Chat, format: CallFormat, given: Constraint["form"] | undefined): AnswerPlan {
  if (given?.case === "tagged") throw invalid("constraint", "must be a json_schema in a chat with tools", "tagged");
  const { allowedTools, singleToolCall: single } = chat;
  const { body, tags: markers } = format;
  const required = chat.toolChoice === ToolChoice.REQUIRED;
  const allowed = new Set(allowedTools);
  const tools = chat.tools.filter(({ name }) => allowed.size === 0 || allowed.has(name));
  const names = new Set(tools.map(({ name }) => name));
  const schemas = (): Map<string, Schema> =>
    new Map(
      tools.map((tool) => {
        const isHeld = required || tool.strict || tool.parameters === "";
        return [tool.name, isHeld ? argumentsSchema(tool) : ANY_ARGUMENTS];
      }),
    );

  const answerSchema = required ? undefined : given?.value;
  if (answerSchema !== undefined || (required && !markers)) {
    const other = answerSchema === undefined ? undefined : (parseInOrder(answerSchema) as Schema);
    return {
      form: { case: "jsonSchema", value: JSON.stringify(bareCallSchema(schemas(), body, other)) },
      newParser: () => new CallParser(ONE_VALUE, { body, names, single, isExact: other !== undefined }),
    };
  }

  const newParser = (): AnswerParser =>
    new CallParser(syntaxOf(format), { body, names: markers ? undefined : names, single });
  const isConstrained = required || allowed.size > 0 || tools.some(({ strict }) => strict);
  if (!isConstrained || !markers) return { form: undefined, newParser };
  const tags = [...schemas()].map(([name, schema]) => ({
    ...frameOf(format, name),
    jsonSchema: JSON.stringify(schema),
  }));
  const value = create(TaggedSchemasSchema, { trigger: markers.open, tags, required, single });
  return { form: { case: "tagged", value }, newParser };
}
