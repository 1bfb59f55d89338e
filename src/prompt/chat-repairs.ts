import { dumpJson, toJinja } from "../jinja/jinja-values.js";
import { type ChatMessage, NULL_CONTENT } from "./chat-message.js";

/** The variables of a template. */
export type TemplateInput = Record<string, unknown> & { messages: readonly ChatMessage[] };

const NO_PARAMETERS = { type: "object", properties: {} };

/**
 * Python refuses many ordinary chats for what they leave out, or for the form of a field. This gives the chat as it
 * is, and then other ways to say the same, to be tried in order.
 */
export function* formsOf(input: TemplateInput): Generator<Record<string, unknown>> {
  yield { ...input, messages: input.messages.map(withoutNullContent) };
  const tools = Array.isArray(input.tools) ? input.tools.map(completeTool) : input.tools;
  yield { ...input, tools };
  yield { ...input, tools, messages: input.messages.map(withReasoning) };
  if (!input.messages.some(({ tool_calls }) => tool_calls)) return;
  yield { ...input, tools, messages: input.messages.map(withoutSecondThought) };
  yield { ...input, tools, messages: input.messages.map(withTextArguments) };
}

/** transformers leaves out a field that is null. */
function withoutNullContent(message: ChatMessage): object {
  if (!message[NULL_CONTENT]) return message;
  const { content, ...rest } = message;
  const isEmpty = typeof content === "string" ? content === "" : content.every(({ text }) => text === "");
  return isEmpty ? rest : message;
}

function completeTool(tool: { function?: { name?: string } }): object {
  const defaults = { name: tool.function?.name, description: "", parameters: NO_PARAMETERS };
  return { ...tool, function: { ...defaults, ...tool.function } };
}

function withReasoning(message: ChatMessage): ChatMessage {
  return message.role === "assistant" ? { reasoning_content: "", ...message } : message;
}

/** gpt-oss takes the text beside a call for its reasoning, and refuses to have both. */
function withoutSecondThought(message: ChatMessage): ChatMessage {
  const { thinking, ...rest } = message;
  return thinking && message.tool_calls && message.content.length > 0 ? rest : message;
}

/** DeepSeek's templates add the arguments to a string. */
function withTextArguments(message: ChatMessage): ChatMessage {
  if (!message.tool_calls) return message;
  const calls = message.tool_calls.map((call) => {
    const given = call.function.arguments;
    const text = typeof given === "string" ? given : dumpJson(toJinja(given));
    return { ...call, function: { ...call.function, arguments: text } };
  });
  return { ...message, tool_calls: calls };
}
