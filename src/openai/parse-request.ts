import { create } from "@bufbuild/protobuf";
import { z } from "zod";
import { listOf, parseWith } from "../common/parse-with.js";
import { quote, unsupported } from "../common/stator-error.js";
import { type Start, StartSchema } from "../gen/stator/v1/generate_pb.js";
import { MAX_STOP_STRINGS, MAX_STOP_TOKENS } from "../model/request-limits.js";
import type { StartInit } from "../rpc/generate-types.js";
import { messageList, toChatMessages } from "./chat-messages.js";

export interface CompletionRequest {
  start: Start;
  stream: boolean;
  includeUsage: boolean;
}

const MAX_UINT32 = 2 ** 32 - 1;
const MAX_PROMPT_TOKENS = 2 ** 24;
const tokenId = z.int().min(0).max(MAX_UINT32);
const tokenLimit = z.int().min(1).nullish();

// Ranges that gRPC clients must keep too are checked once, in the gateway.
const common = z.object({
  model: z.string().nullish(),
  max_tokens: tokenLimit,
  max_completion_tokens: tokenLimit,
  temperature: z.number().nullish(),
  top_p: z.number().nullish(),
  top_k: z.int().min(-1).nullish(),
  min_p: z.number().nullish(),
  seed: z
    .number()
    .min(-(2 ** 63))
    .max(2 ** 64)
    .refine(Number.isInteger, "must be an integer")
    .nullish(),
  stop: z
    .union([z.string(), listOf(z.string(), MAX_STOP_STRINGS)], `must be a string or up to ${MAX_STOP_STRINGS} of them`)
    .nullish(),
  stop_token_ids: listOf(tokenId, MAX_STOP_TOKENS).nullish(),
  cache_salt: z.string().nullish(),
  worker_id: z.string().nullish(),
  ignore_eos: z.boolean().nullish(),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
});

const chatBody = common.extend({ messages: messageList });

const onePrompt = z.union([z.string(), listOf(tokenId, MAX_PROMPT_TOKENS)]);
const promptRule = "must be one prompt: a string or an array of token ids";
const completionBody = common.extend({
  prompt: z.union([onePrompt, listOf(onePrompt, 1).transform(([only = ""]) => only)], promptRule),
});

/** Parameters that Stator cannot honour, each with the values that ask for nothing. Null always asks for nothing. */
const UNSUPPORTED: Record<string, string[]> = {
  n: ["1"],
  best_of: ["1"],
  logprobs: ["false"],
  top_logprobs: ["0"],
  presence_penalty: ["0"],
  frequency_penalty: ["0"],
  repetition_penalty: ["1"],
  logit_bias: ["{}"],
  min_tokens: ["0"],
  echo: ["false"],
  suffix: ['""'],
  tools: ["[]"],
  tool_choice: ['"none"', '"auto"'],
  functions: ["[]"],
  function_call: ['"none"', '"auto"'],
  response_format: ['{"type":"text"}'],
  chat_template_kwargs: ["{}"],
  modalities: ['["text"]'],
  audio: [],
  web_search_options: [],
};

export function parseChatRequest(body: unknown): CompletionRequest {
  const fields = parseWith(chatBody, body, "the body");
  return toRequest(body, fields, { case: "chat", value: { messages: toChatMessages(fields.messages) } });
}

export function parseCompletionRequest(body: unknown): CompletionRequest {
  const { prompt, ...fields } = parseWith(completionBody, body, "the body");
  return toRequest(
    body,
    fields,
    typeof prompt === "string" ? { case: "text", value: prompt } : { case: "tokens", value: { ids: prompt } },
  );
}

function toRequest(body: unknown, fields: z.infer<typeof common>, input: StartInit["input"]): CompletionRequest {
  for (const [name, neutral] of Object.entries(UNSUPPORTED)) {
    const value = (body as Record<string, unknown>)[name];
    if (value != null && !neutral.includes(quote(value))) throw unsupported(name, value);
  }
  const start = create(StartSchema, {
    model: fields.model ?? "",
    input,
    maxTokens: toUint32(fields.max_completion_tokens ?? fields.max_tokens),
    sampling: {
      temperature: fields.temperature ?? undefined,
      // vLLM's clients send -1 for "all".
      topK: toUint32(fields.top_k),
      topP: fields.top_p ?? undefined,
      minP: fields.min_p ?? undefined,
      seed: fields.seed == null ? undefined : BigInt.asIntN(64, BigInt(fields.seed)),
    },
    stop: [fields.stop || []].flat(),
    stopTokenIds: fields.stop_token_ids ?? [],
    cacheSalt: fields.cache_salt ?? "",
    workerId: fields.worker_id ?? "",
    ignoreEos: fields.ignore_eos ?? false,
  });
  return { start, stream: fields.stream ?? false, includeUsage: fields.stream_options?.include_usage ?? false };
}

function toUint32(value: number | null | undefined): number | undefined {
  return value == null ? undefined : Math.min(Math.max(value, 0), MAX_UINT32);
}
