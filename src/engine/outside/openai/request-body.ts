// Writes a request in OpenAI's form. It sends only what the client set, since strict servers refuse the rest.
import { type Chat, type ChatMessage, type Start, type Tool, ToolChoice } from "../../../gen/stator/v1/generate_pb.js";
import { textOf } from "../../../request/chat-media.js";
import { parseSchema } from "../parse-schema.js";

export interface ServerDialect {
  model: string;
  /** OpenAI's newer models take only the second, and some other servers only the first. */
  limitField: "max_tokens" | "max_completion_tokens";
}

/** Gives a picture of the chat as a data: URL. */
export type PictureUrls = ReadonlyMap<object, string>;

export function requestBody(start: Start, { model, limitField }: ServerDialect, pictures: PictureUrls): object {
  const { input, sampling, constraint } = start;
  const unless = <Value>(neutral: Value, value: Value | undefined): Value | undefined =>
    value === neutral ? undefined : value;
  const repetition = unless(1, sampling?.repetitionPenalty);
  return {
    model,
    ...(input.case === "chat" ? chatFields(input.value, pictures) : { prompt: input.value }),
    [input.case === "chat" ? limitField : "max_tokens"]: start.maxTokens,
    stream: true,
    stream_options: { include_usage: true },
    temperature: sampling?.temperature,
    top_p: sampling?.topP,
    seed: sampling?.seed === undefined ? undefined : Number(BigInt.asUintN(31, sampling.seed)),
    presence_penalty: unless(0, sampling?.presencePenalty),
    frequency_penalty: unless(0, sampling?.frequencyPenalty),
    top_k: unless(0, sampling?.topK),
    min_p: unless(0, sampling?.minP),
    repetition_penalty: repetition,
    // llama-server's name for it.
    repeat_penalty: repetition,
    ignore_eos: start.ignoreEos || undefined,
    response_format:
      constraint?.form.case === "jsonSchema" ? formatOf(parseSchema(constraint.form.value, "json_schema")) : undefined,
  };
}

/** What to change in a body so that its answer is a call as JSON, for a server that ignores `tool_choice`. */
export function forcedCallFields(chat: Chat): object {
  const calls = offeredTools(chat).map((tool) => ({
    type: "object",
    properties: { name: { const: tool.name }, arguments: parametersOf(tool) },
    required: ["name", "arguments"],
  }));
  return {
    tools: undefined,
    tool_choice: undefined,
    parallel_tool_calls: undefined,
    response_format: formatOf({ anyOf: calls }),
  };
}

function formatOf(schema: unknown): object {
  if (JSON.stringify(schema) === '{"type":"object"}') return { type: "json_object" };
  return { type: "json_schema", json_schema: { name: "answer", schema } };
}

function chatFields(chat: Chat, pictures: PictureUrls): object {
  const tools = offeredTools(chat).map((tool) => {
    const { name, description, strict } = tool;
    return {
      type: "function",
      function: { name, description, parameters: parametersOf(tool), strict: strict || undefined },
    };
  });
  const { reasoning_effort, ...variables } = JSON.parse(chat.templateVariables || "{}");
  const hasVariables = !chat.templateVariablesAreHints && Object.keys(variables).length > 0;
  return {
    messages: chat.messages.map((message) => messageOf(message, pictures)),
    ...(tools.length > 0 && {
      tools,
      tool_choice: chat.toolChoice === ToolChoice.REQUIRED ? "required" : undefined,
      parallel_tool_calls: chat.singleToolCall ? false : undefined,
    }),
    reasoning_effort,
    chat_template_kwargs: hasVariables ? variables : undefined,
  };
}

function offeredTools({ tools, toolChoice, allowedTools }: Chat): Tool[] {
  if (toolChoice === ToolChoice.NONE) return [];
  return tools.filter(({ name }) => allowedTools.length === 0 || allowedTools.includes(name));
}

function parametersOf({ parameters }: Tool): unknown {
  return parameters ? parseSchema(parameters, "tools") : { type: "object", properties: {} };
}

function messageOf(message: ChatMessage, pictures: PictureUrls): object {
  const { role, name, parts, toolCalls, toolCallId, reasoning } = message;
  const hasPicture = parts.some(({ part }) => part.case === "media");
  const pieces = parts.map(({ part }) =>
    part.case === "media"
      ? { type: "image_url", image_url: { url: pictures.get(part.value) } }
      : { type: "text", text: part.value },
  );
  const calls = toolCalls.map(({ id, name, arguments: text }) => ({
    id,
    type: "function",
    function: { name, arguments: text || "{}" },
  }));
  return {
    role,
    content: hasPicture ? pieces : textOf(message),
    name: name || undefined,
    tool_calls: calls.length > 0 ? calls : undefined,
    tool_call_id: toolCallId || undefined,
    reasoning_content: reasoning || undefined,
  };
}
