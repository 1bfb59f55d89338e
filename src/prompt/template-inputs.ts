import { invalid } from "../common/stator-error.js";
import type { ChatMessage as Message, Tool, ToolCall } from "../gen/stator/v1/generate_pb.js";
import { parsePythonObject } from "../jinja/python-json.js";
import { type ChatMessage, NULL_CONTENT, type TemplateCall } from "./chat-message.js";

/** A tool in OpenAI's shape. Most templates print all of it, so it has only the fields that the client set. */
export function toTemplateTool({ name, description, parameters, strict }: Tool): object {
  const schema = parsePythonObject(parameters);
  const given = {
    ...(description && { description }),
    ...(schema && { parameters: schema }),
    ...(strict && { strict }),
  };
  return { type: "function", function: { name, ...given } };
}

/** A message in OpenAI's shape. Templates ask whether a key is there, so an empty one is left out. */
export function toTemplateMessage(message: Message, content: ChatMessage["content"]): ChatMessage {
  const { role, name, reasoning, toolCalls, toolCallId } = message;
  const turn: ChatMessage = { role, content };
  if (message.contentIsNull) turn[NULL_CONTENT] = true;
  if (name !== "") turn.name = name;
  if (reasoning !== "") turn.reasoning_content = turn.thinking = reasoning;
  if (toolCalls.length > 0) turn.tool_calls = toolCalls.map(toTemplateCall);
  if (toolCallId !== "") turn.tool_call_id = toolCallId;
  return turn;
}

/** Arguments that are no JSON object stay text: clients send back what the model wrote, even if it was cut short. */
function toTemplateCall({ id, name, arguments: json }: ToolCall): TemplateCall {
  const given = json.trim() === "" ? {} : (parsePythonObject(json) ?? json);
  return { id, type: "function", function: { name, arguments: given } };
}

export function parseVariables(json: string): Record<string, unknown> {
  const variables = json === "" ? new Map() : parsePythonObject(json);
  if (!variables) throw invalid("template_variables", "must be a JSON object", json);
  const taken = ["messages", "tools"].find((name) => variables.has(name));
  if (taken) throw invalid("template_variables", "must not set messages or tools", taken);
  return Object.fromEntries(variables);
}
