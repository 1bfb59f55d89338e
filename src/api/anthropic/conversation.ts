import type { MessageInitShape } from "@bufbuild/protobuf";
import type { JsonSource } from "../../common/json.js";
import { invalid } from "../../common/stator-error.js";
import { type ChatMessageSchema, MediaKind } from "../../gen/stator/v1/generate_pb.js";
import { checkCount, MAX_MESSAGES, MAX_TOOLS } from "../../request/request-limits.js";
import { decodeReasoning } from "../carried-reasoning.js";
import type { FieldNames } from "../field-names.js";
import type { Block, Message, ReadableBlock } from "./request-blocks.js";

/** Claude Code's system prompt starts with this line. It differs between conversations, so they could share no KV. */
const BILLING_LINE = /^x-anthropic-billing-header:.*\s*/;

/** Text, or a picture with the field that it came from. */
type Piece = string | { url: string; field: string };

/** One message of the chat, which may come from several of the request's, or from a part of one. */
interface Turn {
  role: string;
  /** Where it begins in the request. */
  field: string;
  pieces: Piece[];
  thoughts: string[];
  toolCalls: { id: string; name: string; arguments: string }[];
  toolCallId: string;
}

/** Turns a request's `system` and `messages` into the messages of a chat. */
export class Conversation {
  /** The tools that it has called or loaded. */
  readonly toolNames = new Set<string>();
  /** The types of the blocks that were left out. */
  readonly ignoredTypes = new Set<string>();
  /** Whether the answer goes on from the last message. */
  readonly isPrefilled: boolean;
  readonly #turns: Turn[] = [];

  constructor(system: readonly { text: string }[], messages: readonly Message[], source: JsonSource) {
    const turns = this.#turns;
    const instructions = system.map(({ text }) => text.replace(BILLING_LINE, "")).filter(Boolean);
    if (instructions.length > 0) turns.push({ ...newTurn("system", "system"), pieces: instructions });
    for (const [index, message] of messages.entries()) {
      this.#addMessage(message, index, source);
      // The gateway would refuse these too, but only after the work of making them.
      checkCount("messages", turns.length, MAX_MESSAGES, "turns and tool results");
      checkCount(`messages[${index}]`, turns.at(-1)?.toolCalls.length ?? 0, MAX_TOOLS, "tool_use blocks in its turn");
    }
    const last = turns.at(-1);
    const isAnswerBegun = last?.role === "assistant" && last.toolCalls.length === 0;
    this.isPrefilled = isAnswerBegun && last.pieces.length > 0;
    if (isAnswerBegun && !this.isPrefilled) turns.pop();
  }

  chatMessages(): MessageInitShape<typeof ChatMessageSchema>[] {
    return this.#turns.map(({ role, pieces, thoughts, toolCalls, toolCallId }) => ({
      role,
      // Text alone goes in `content`, so that a simple worker need not read `parts`.
      ...(pieces.every(isText) ? { content: pieces.join("\n") } : { parts: pieces.map(toPart) }),
      reasoning: thoughts.join("\n"),
      toolCalls,
      toolCallId,
    }));
  }

  /** Keeps no text, since it lives as long as the answer. */
  fieldNames(): FieldNames {
    const names: FieldNames = {};
    for (const [index, { field, pieces }] of this.#turns.entries()) {
      names[`messages[${index}].*`] = field;
      for (const [at, piece] of pieces.entries())
        if (!isText(piece)) names[`messages[${index}].content[${at}]`] = piece.field;
    }
    return names;
  }

  #addMessage({ role, content }: Message, index: number, source: JsonSource): void {
    const field = `messages[${index}]`;
    const blocks = [...(content ?? []).entries()];
    const others = blocks.filter(([, { type }]) => type !== "tool_result");
    // Templates want results straight after their calls, so text beside them comes after.
    for (const [at, block] of blocks) {
      if (block.type !== "tool_result") continue;
      if (role === "assistant") throw invalid(`${field}.role`, "must be user in a message with tool_result", role);
      this.#addResult(block, `${field}.content[${at}]`);
    }
    if (others.length === 0 && blocks.length > 0) return;
    // Messages in a row from one side are one turn. A new system message must not change the prompt before it.
    if (role === "system" || this.#turns.at(-1)?.role !== role) this.#turns.push(newTurn(role, field));
    const turn = this.#turns.at(-1)!;
    for (const [at, block] of others) {
      if ((block.type === "tool_use" || block.type === "thinking") && role !== "assistant")
        throw invalid(`${field}.role`, `must be assistant in a message with ${block.type}`, role);
      this.#addBlock(turn, block, `${field}.content[${at}]`, () => source.at("messages", index, "content", at));
    }
  }

  #addResult({ tool_use_id, content, is_error }: Extract<Block, { type: "tool_result" }>, field: string): void {
    const turn = { ...newTurn("tool", field), toolCallId: tool_use_id };
    // Templates have no place for the flag.
    if (is_error) turn.pieces.push("Error:");
    this.#readAll(turn, content ?? [], `${field}.content`);
    this.#turns.push(turn);
  }

  #addBlock(turn: Turn, block: Block, field: string, source: () => JsonSource): void {
    switch (block.type) {
      case "text":
      case "image":
      case "document":
      case "search_result":
      case "tool_reference":
        this.#read(turn, block, field);
        break;
      case "tool_use": {
        // As written, since a template sees the order of keys and tells 1.0 from 1.
        const json = block.input ? source().at("input").text : "{}";
        turn.toolCalls.push({ id: block.id, name: block.name, arguments: json });
        this.toolNames.add(block.name);
        break;
      }
      case "thinking": {
        const thought = block.thinking || decodeReasoning(block.signature ?? "");
        if (thought) turn.thoughts.push(thought);
        break;
      }
      case "compaction":
        addText(turn, block.content);
        break;
      case "tool_addition":
        this.#loadTool(turn, block.tool.name);
        break;
      case "tool_removal":
        addText(turn, `The tool ${block.tool.name} is no longer available.`);
        break;
      default:
        this.ignoredTypes.add(block.type);
    }
  }

  #read(turn: Turn, block: ReadableBlock, field: string): void {
    if (block.type === "text") addText(turn, block.text);
    else if (block.type === "tool_reference") this.#loadTool(turn, block.tool_name);
    else if (block.type === "image") {
      const { source } = block;
      // The client's `media_type` is ignored, since the format is detected from the bytes.
      turn.pieces.push({ url: source.type === "url" ? source.url : `data:;base64,${source.data}`, field });
    } else if (block.type === "search_result") {
      addText(turn, "<search_result>", labelled("Title", block.title), labelled("Source", block.source));
      this.#readAll(turn, block.content, `${field}.content`);
      addText(turn, "</search_result>");
    } else {
      addText(turn, "<document>", labelled("Title", block.title), labelled("Context", block.context));
      if (block.source.type === "text") addText(turn, block.source.data);
      else this.#readAll(turn, block.source.content, `${field}.source.content`);
      addText(turn, "</document>");
    }
  }

  #readAll(turn: Turn, blocks: readonly ReadableBlock[], field: string): void {
    for (const [at, block] of blocks.entries()) this.#read(turn, block, `${field}[${at}]`);
  }

  #loadTool(turn: Turn, name: string): void {
    this.toolNames.add(name);
    addText(turn, `The tool ${name} is now available.`);
  }
}

function newTurn(role: string, field: string): Turn {
  return { role, field, pieces: [], thoughts: [], toolCalls: [], toolCallId: "" };
}

function addText({ pieces }: Turn, ...texts: (string | null | undefined)[]): void {
  for (const text of texts) if (text) pieces.push(text);
}

function labelled(label: string, text: string | null | undefined): string {
  return text ? `${label}: ${text}` : "";
}

function isText(piece: Piece): piece is string {
  return typeof piece === "string";
}

function toPart(piece: Piece) {
  if (isText(piece)) return { part: { case: "text", value: piece } } as const;
  return {
    part: { case: "media", value: { kind: MediaKind.IMAGE, source: { case: "url", value: piece.url } } },
  } as const;
}
