import type { FieldNames } from "../field-names.js";
import type { CommonFields } from "./common-fields.js";

/** The fields of a body that decide what a field of its starts is called. */
export type NamedFields = CommonFields & { prompt?: unknown; top_logprobs?: number | null | undefined };

export function fieldNamesOf(fields: NamedFields, choice: number): FieldNames {
  const isBatch = Array.isArray(fields.prompt) && ["string", "object"].includes(typeof fields.prompt[0]);
  const format = fields.response_format?.type ?? "text";
  // Without a format, the gateway made the constraint of the tools.
  const constraint = format === "text" ? "tools" : "response_format";
  const schema = format === "json_schema" ? "response_format.json_schema.schema" : constraint;
  return {
    prompt: isBatch ? `prompt[${Math.floor(choice / (fields.n ?? 1))}]` : "prompt",
    max_tokens: fields.max_completion_tokens == null ? "max_tokens" : "max_completion_tokens",
    logprobs: fields.top_logprobs ? "top_logprobs" : "logprobs",
    json_schema: schema,
    "tagged.*": "tools",
    "constraint.*": constraint,
    "constraint.json_schema": schema,
    "constraint.tagged.*": "tools",
    "constraint.tag_list.*": "tools",
    omit_special_tokens: "add_special_tokens",
    template_variables: "chat_template_kwargs",
    "allowed_tools.*": "tool_choice",
    single_tool_call: "parallel_tool_calls",
    "tools[].name": "tools[].function.name",
    "tools[].description": "tools[].function.description",
    "tools[].parameters": "tools[].function.parameters",
    "tools[].strict": "tools[].function.strict",
    "messages[].parts": "messages[].content",
    "messages[].reasoning": "messages[].reasoning_content",
    "messages[].tool_calls[].name": "messages[].tool_calls[].function.name",
    "messages[].tool_calls[].arguments": "messages[].tool_calls[].function.arguments",
  };
}
