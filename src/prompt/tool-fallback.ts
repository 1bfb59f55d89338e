import { type CallFormat, type WrittenCall, writeCalls } from "../answer/call-format.js";
import { dumpJson, toJinja } from "../jinja/jinja-values.js";
import type { ChatMessage } from "./chat-template.js";
import { type Content, joined, shapedLike } from "./content-shapes.js";

/** For a template that knows nothing of tools: describes them in the system message, or else in the first one. */
export function describeTools(
  messages: readonly ChatMessage[],
  tools: readonly object[],
  format: CallFormat,
  showsSystem: boolean,
): ChatMessage[] {
  const description = [
    "These tools are at your service, one to a line:",
    ...tools.map((tool) => dumpJson(toJinja(tool))),
    "",
    "To use one, write its name and a JSON object of its arguments like this, then wait for the result:",
    writeCalls(format, [toWrite("tool_name", { argument_name: "value" })]),
    "If no tool is needed, answer in plain words.",
  ].join("\n");
  const [first, ...rest] = messages;
  if (first?.role === "system") return [{ ...first, content: joined([first.content, description], "\n\n") }, ...rest];
  if (first && !showsSystem) return [{ ...first, content: joined([description, first.content], "\n\n") }, ...rest];
  return [{ role: "system", content: shapedLike(first?.content ?? "", description) }, ...messages];
}

/** For a template that drops calls: writes them into the assistant's text, and their results into the user's. */
export function writeOutCalls(messages: readonly ChatMessage[], format: CallFormat): ChatMessage[] {
  const turns: ChatMessage[] = [];
  for (let at = 0; at < messages.length; ) {
    if (messages[at]!.role !== "tool") {
      const { tool_calls: calls = [], ...turn } = messages[at++]!;
      const written = writeCalls(
        format,
        calls.map(({ function: call }) => toWrite(call.name, call.arguments)),
      );
      turns.push(calls.length === 0 ? turn : { ...turn, content: joined([turn.content, written], "\n") });
      continue;
    }
    // One turn for all, with what the user says next, since many templates want the roles to alternate.
    const contents: Content[] = [];
    while (messages[at]?.role === "tool") contents.push("<tool_response>", messages[at++]!.content, "</tool_response>");
    if (messages[at]?.role === "user") contents.push(messages[at++]!.content);
    turns.push({ role: "user", content: joined(contents, "\n") });
  }
  return turns;
}

function toWrite(name: string, values: object | string): WrittenCall {
  const entries = values instanceof Map ? [...values] : typeof values === "string" ? [] : Object.entries(values);
  const members = entries.map(([key, value]) => [String(key), dumpJson(toJinja(value))] as const);
  return { name, json: dumpJson(toJinja(values)), members };
}
