import type { OutputInit } from "../../rpc/generate/types.js";
import { ChatScores, CompletionScores, type ScoreWriter } from "./score-writers.js";

type CallPiece = NonNullable<OutputInit["toolCalls"]>[number];

export interface WholeAnswer {
  text: string;
  reasoning: string;
  calls: Map<number, { id: string; name: string; arguments: string }>;
}

/** What differs between the chat and the completions route. Parts are JSON text, as some are made per token. */
export interface ResponseShape {
  idPrefix: string;
  object: string;
  chunkObject: string;
  Scores: new () => ScoreWriter;
  /** The field of a choice that carries a whole answer. */
  whole(answer: WholeAnswer): string;
  /** The field that carries a piece, or "" if the output has none. */
  piece(output: OutputInit): string;
  /** The same for the chunk that opens a choice, if there is one. */
  opening?: string;
  /** The same for a chunk that has only scores or the finish reason. */
  empty: string;
  /** The finish reason of an answer with calls, if it is not `tool_calls`. */
  callsReason?: string;
}

export const CHAT: ResponseShape = {
  idPrefix: "chatcmpl-",
  object: "chat.completion",
  chunkObject: "chat.completion.chunk",
  Scores: ChatScores,
  whole({ text, reasoning, calls }) {
    const toolCalls = [...calls.values()].map(({ id, ...call }) => ({ id, type: "function", function: call }));
    const message = {
      role: "assistant",
      content: text === "" && calls.size > 0 ? null : text,
      reasoning_content: reasoning || undefined,
      tool_calls: calls.size > 0 ? toolCalls : undefined,
      refusal: null,
    };
    return `"message":${JSON.stringify(message)}`;
  },
  piece({ text, reasoning, toolCalls }) {
    if (!reasoning && !toolCalls?.length) return text ? `"delta":{"content":${JSON.stringify(text)}}` : "";
    const delta = {
      reasoning_content: reasoning || undefined,
      content: text || undefined,
      tool_calls: toolCalls?.length ? toolCalls.map(callDelta) : undefined,
    };
    return `"delta":${JSON.stringify(delta)}`;
  },
  opening: '"delta":{"role":"assistant","content":""}',
  empty: '"delta":{}',
};

export const COMPLETIONS: ResponseShape = {
  idPrefix: "cmpl-",
  object: "text_completion",
  chunkObject: "text_completion",
  Scores: CompletionScores,
  whole: ({ text }) => `"text":${JSON.stringify(text)}`,
  piece: ({ promptText = "", text = "" }) => (promptText || text ? `"text":${JSON.stringify(promptText + text)}` : ""),
  empty: '"text":""',
};

/** Clients join what they are sent, so the id and the name must come only once. */
function callDelta({ index = 0, id, name, arguments: piece = "" }: CallPiece): object {
  if (!id && !name) return { index, function: { arguments: piece } };
  return { index, id, type: "function", function: { name, arguments: piece } };
}
