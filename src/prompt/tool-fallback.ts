import { type CallFormat, type WrittenCall, writeCalls } from "../answer/call-format.js";
import { dumpJson, toJinja } from "../jinja/jinja-values.js";
import type { ChatMessage } from "./chat-template.js";
import { type Content, joined, shapedLike } from "./content-shapes.js";

/** Without this after its results, a small model makes the same call again and again. */
const AFTER_RESULTS = "If that is enough, answer in plain words.";

/**
 * For a template that knows nothing of tools: describes them in the system message, or else in the first one, and writes
 * out earlier calls.
 */
export function describeTools(
  messages: readonly ChatMessage[],
  tools: readonly object[],
  format: CallFormat,
  showsSystem: boolean,
): ChatMessage[] {
  // The wording is near to what such models are trained on. Told in other words, SmolLM2 leaves out a call's markers.
  const description = [
    "You have access to the following tools:",
    "<tools>",
    ...tools.map((tool) => dumpJson(toJinja(tool))),
    "</tools>",
    "",
    "To call a tool, your output MUST have exactly this format, and no other text:",
    writeCalls(format, [toWrite("tool_name", { argument_name: "value" })]),
    "Once you have the result, or if no tool is needed, answer in plain words.",
  ].join("\n");
  const turns = writeOutCalls(messages, format, AFTER_RESULTS);
  const [first, ...rest] = turns;
  if (first?.role === "system") return [{ ...first, content: joined([first.content, description], "\n\n") }, ...rest];
  if (first && !showsSystem) return [{ ...first, content: joined([description, first.content], "\n\n") }, ...rest];
  return [{ role: "system", content: shapedLike(first?.content ?? "", description) }, ...turns];
}

/** For a template that drops calls: writes them into the assistant's text, and their results into the user's. */
export function writeOutCalls(messages: readonly ChatMessage[], format: CallFormat, afterResults = ""): ChatMessage[] {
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
    if (afterResults) contents.push(afterResults);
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
