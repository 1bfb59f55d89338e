import { FinishReason } from "../gen/stator/v1/generate_pb.js";
import type { OutputInit } from "../rpc/generate-types.js";
import { type CompletionRequest, parseChatRequest, parseCompletionRequest } from "./parse-request.js";

export type Finish = NonNullable<OutputInit["finish"]>;

/** What differs between the chat and the completions route. */
export interface CompletionRoute {
  parse(body: unknown): CompletionRequest;
  idPrefix: string;
  object: string;
  chunkObject: string;
  /** The fields of a choice that carry a whole answer. */
  whole(text: string): object;
  /** The JSON of the field of a choice that carries a piece. A string, since this runs for every token. */
  piece(text: string): string;
  /** The same for the chunk that opens a stream, if there is one. */
  opening?: string;
  /** The same for the chunk that holds the finish reason. */
  closing: string;
}

export const CHAT: CompletionRoute = {
  parse: parseChatRequest,
  idPrefix: "chatcmpl-",
  object: "chat.completion",
  chunkObject: "chat.completion.chunk",
  whole: (content) => ({ message: { role: "assistant", content, refusal: null } }),
  piece: (text) => `"delta":{"content":${JSON.stringify(text)}}`,
  opening: '"delta":{"role":"assistant","content":""}',
  closing: '"delta":{}',
};

export const COMPLETIONS: CompletionRoute = {
  parse: parseCompletionRequest,
  idPrefix: "cmpl-",
  object: "text_completion",
  chunkObject: "text_completion",
  whole: (text) => ({ text }),
  piece: (text) => `"text":${JSON.stringify(text)}`,
  closing: '"text":""',
};

export function finishReason({ reason }: Finish): "stop" | "length" {
  return reason === FinishReason.LENGTH ? "length" : "stop";
}

export function usageBody({ usage }: Finish): object {
  const { promptTokens = 0, completionTokens = 0, cachedTokens = 0 } = usage ?? {};
  return {
    prompt_tokens: promptTokens,
    completion_tokens: completionTokens,
    total_tokens: promptTokens + completionTokens,
    prompt_tokens_details: { cached_tokens: cachedTokens },
  };
}
