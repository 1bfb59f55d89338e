import { FinishReason } from "../../gen/stator/v1/generate_pb.js";
import type { JsonBody } from "../../http/json.js";
import type { OutputInit } from "../../rpc/generate/types.js";
import { type CompletionRequest, parseChatRequest, parseCompletionRequest } from "./parse-request.js";
import { ChatScores, CompletionScores, type ScoreWriter } from "./score-writers.js";

export type Finish = NonNullable<OutputInit["finish"]>;
type CallPiece = NonNullable<OutputInit["toolCalls"]>[number];

export interface WholeAnswer {
  text: string;
  reasoning: string;
  calls: Map<number, { id: string; name: string; arguments: string }>;
}

/** What differs between the chat and the completions route. Fields are JSON text, since some run for every token. */
export interface CompletionRoute {
  parse(body: JsonBody): CompletionRequest;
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
}

export const CHAT: CompletionRoute = {
  parse: parseChatRequest,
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

export const COMPLETIONS: CompletionRoute = {
  parse: parseCompletionRequest,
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

/** As JSON. */
export function finishReason({ reason }: Finish): string {
  if (reason === FinishReason.TOOL_CALLS) return '"tool_calls"';
  return reason === FinishReason.LENGTH ? '"length"' : '"stop"';
}

/** The JSON of a response or a chunk, as far as its choices. */
export function envelope(route: CompletionRoute, request: CompletionRequest, first: OutputInit): string {
  const id = route.idPrefix + request.starts[0]!.requestId;
  const object = request.stream ? route.chunkObject : route.object;
  const fields = { id, object, created: Math.floor(Date.now() / 1000), model: first.route?.model };
  return `${JSON.stringify(fields).slice(0, -1)},"choices":`;
}

/** One for each choice, if the request asks for log probabilities. */
export function scoreWriters({ Scores }: CompletionRoute, { starts }: CompletionRequest): ScoreWriter[] | undefined {
  return starts[0]!.logprobs === undefined ? undefined : starts.map(() => new Scores());
}

/** As JSON, from the finish of each choice. A prompt counts once, however many choices it has. */
export function usageOf(finishes: readonly Finish[], n: number): string {
  let [prompt, completion, cached] = [0, 0, 0];
  for (const [choice, { usage }] of finishes.entries()) {
    completion += usage?.completionTokens ?? 0;
    if (choice % n !== 0) continue;
    prompt += usage?.promptTokens ?? 0;
    cached += usage?.cachedTokens ?? 0;
  }
  return JSON.stringify({
    prompt_tokens: prompt,
    completion_tokens: completion,
    total_tokens: prompt + completion,
    prompt_tokens_details: { cached_tokens: cached },
  });
}
