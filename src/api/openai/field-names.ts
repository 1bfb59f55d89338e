import { StatorError } from "../../common/stator-error.js";

/** The fields of a body that decide what a field of its starts is called. */
export interface NamedFields {
  prompt?: unknown;
  max_completion_tokens?: number | null | undefined;
  top_logprobs?: number | null | undefined;
  response_format?: { type: string } | null | undefined;
}

/** The names that differ from one request to the next. */
export interface ClientNames {
  batched: boolean;
  maxTokens: string;
  logprobs: string;
  constraint: string;
  schema: string;
}

export function clientNamesOf(fields: NamedFields): ClientNames {
  const format = fields.response_format?.type ?? "text";
  // Without a format, the gateway made the constraint of the tools.
  const constraint = format === "text" ? "tools" : "response_format";
  return {
    batched: Array.isArray(fields.prompt) && ["string", "object"].includes(typeof fields.prompt[0]),
    maxTokens: fields.max_completion_tokens == null ? "max_tokens" : "max_completion_tokens",
    logprobs: fields.top_logprobs ? "top_logprobs" : "logprobs",
    constraint,
    schema: format === "json_schema" ? "response_format.json_schema.schema" : constraint,
  };
}

/** The gateway names the fields of a `Start`. Gives its error for the prompt at `index` in the words of the client. */
export function inClientTerms(error: unknown, names: ClientNames, index = 0): unknown {
  if (!(error instanceof StatorError) || error.field === undefined) return error;
  const field = error.field
    .replace(/^prompt(?=$|\[)/, names.batched ? `prompt[${index}]` : "prompt")
    .replace(/^max_tokens$/, names.maxTokens)
    .replace(/^logprobs$/, names.logprobs)
    .replace(/^(constraint\.)?tagged.*/, "tools")
    .replace(/^(constraint\.)?json_schema/, names.schema)
    .replace(/^constraint.*/, names.constraint)
    .replace(/^template_variables/, "chat_template_kwargs")
    .replace(/^allowed_tools.*/, "tool_choice")
    .replace(/^single_tool_call$/, "parallel_tool_calls")
    .replace(/^(tools|.*\.tool_calls)(\[\d+\])\.(?=name|description|parameters|strict|arguments)/, "$1$2.function.")
    .replace(/^(messages\[\d+\])\.parts/, "$1.content")
    .replace(/^(messages\[\d+\])\.reasoning$/, "$1.reasoning_content");
  if (field === error.field) return error;
  const { message } = error;
  const rest = message.startsWith(error.field) ? message.slice(error.field.length) : `: ${message}`;
  return new StatorError(error.code, field + rest, { field, cause: error });
}
