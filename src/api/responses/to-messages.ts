import { create } from "@bufbuild/protobuf";
import {
  type ChatMessage,
  ChatMessageSchema,
  type ContentPart,
  ContentPartSchema,
  MediaKind,
  ToolCallSchema,
} from "../../gen/stator/v1/generate_pb.js";
import { decodeReasoning } from "../carried-reasoning.js";
import type { Item, Part } from "./items.js";
import type { Toolbox } from "./toolbox.js";

/** One message of the chat, which several items may make. */
interface Turn {
  message: ChatMessage;
  parts: Part[];
  /** The index of its first item. */
  origin: number;
}

/**
 * The reasoning, text and calls of one answer are separate items. They become one message again, since that is how the
 * model wrote them, and only then does the next prompt extend the last. Item ids stay out for the same reason.
 */
export function toMessages(items: readonly Item[], toolbox: Toolbox): { messages: ChatMessage[]; origins: number[] } {
  const turns: Turn[] = [];
  for (const [origin, item] of items.entries()) {
    if (item.type === "additional_tools") continue;
    const role = roleOf(item);
    const last = turns.at(-1);
    // Most templates take one system message, and Codex sends several in a row.
    if (last?.message.role !== role || role === "user" || role === "tool")
      turns.push({ message: create(ChatMessageSchema, { role }), parts: [], origin });
    addTo(turns.at(-1)!, item, toolbox);
  }
  const said = turns.filter(({ message, parts }) => message.role !== "assistant" || hasSaid(message, parts));
  return { messages: said.map(withContent), origins: said.map(({ origin }) => origin) };
}

function roleOf(item: Item): string {
  if (item.type === "message") return item.role === "developer" ? "system" : item.role;
  return "output" in item ? "tool" : "assistant";
}

function addTo({ message, parts }: Turn, item: Exclude<Item, { type: "additional_tools" }>, toolbox: Toolbox): void {
  switch (item.type) {
    case "message":
      // Parts are joined by line feeds, so an empty one makes a blank line.
      if (message.role === "system" && parts.length > 0) parts.push({ type: "text", text: "" });
      parts.push(...item.content);
      break;
    case "reasoning":
      message.reasoning +=
        textOf(item.content) || decodeReasoning(item.encrypted_content ?? "") || textOf(item.summary);
      break;
    case "function_call":
    case "custom_tool_call": {
      const json = item.type === "function_call" ? item.arguments || "{}" : JSON.stringify({ input: item.input });
      const call = { id: item.call_id, name: toolbox.modelNameOf(item), arguments: json };
      message.toolCalls.push(create(ToolCallSchema, call));
      break;
    }
    default:
      message.toolCallId = item.call_id ?? "";
      parts.push(...item.output);
  }
}

/** An answer may be nothing but reasoning that another server encrypted. */
function hasSaid({ reasoning, toolCalls }: ChatMessage, parts: readonly Part[]): boolean {
  return parts.length > 0 || toolCalls.length > 0 || reasoning !== "";
}

function withContent({ message, parts }: Turn): ChatMessage {
  // Text alone goes in `content`, so that a simple worker need not read `parts`.
  if (parts.some(({ type }) => type === "input_image")) message.parts = parts.map(toContentPart);
  else message.content = parts.map(wordsOf).join("\n");
  message.contentIsNull = parts.length === 0 && message.toolCalls.length > 0;
  return message;
}

function toContentPart(part: Part): ContentPart {
  if (part.type !== "input_image") return create(ContentPartSchema, { part: { case: "text", value: wordsOf(part) } });
  const source = { case: "url", value: part.image_url } as const;
  return create(ContentPartSchema, { part: { case: "media", value: { kind: MediaKind.IMAGE, source } } });
}

function wordsOf(part: Part): string {
  return "text" in part ? part.text : "refusal" in part ? part.refusal : "";
}

function textOf(thoughts: readonly { text: string }[] | null | undefined): string {
  return (thoughts ?? []).map(({ text }) => text).join("\n");
}
