import { create } from "@bufbuild/protobuf";
import { z } from "zod";
import { parseWith } from "../common/parse-with.js";
import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import { type Start, StartSchema } from "../gen/stator/v1/generate_pb.js";
import type { StartInit } from "../rpc/generate-types.js";

export interface CompletionRequest {
  start: Start;
  stream: boolean;
  includeUsage: boolean;
}

const MAX_UINT32 = 2 ** 32 - 1;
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
  stop: z.union([z.string(), z.array(z.string())], "must be a string or an array of strings").nullish(),
  stop_token_ids: z.array(tokenId).nullish(),
  cache_salt: z.string().nullish(),
  worker_id: z.string().nullish(),
  ignore_eos: z.boolean().nullish(),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
});

const textPart = z.object({ type: z.literal("text"), text: z.string() });
const content = z.union([z.string(), z.array(textPart)], 'must be a string, or an array of parts of type "text"');
const message = z.object({ role: z.string(), content: content.nullish(), tool_calls: z.array(z.unknown()).nullish() });
const chatBody = common.extend({ messages: z.array(message) });

const onePrompt = z.union([z.string(), z.array(tokenId)]);
const promptRule = "must be one prompt: a string or an array of token ids";
const completionBody = common.extend({
  prompt: z.union([onePrompt, z.tuple([onePrompt]).transform(([only]) => only)], promptRule),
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
  const messages = fields.messages.map(({ role, content, tool_calls }, index) => {
    if (tool_calls?.length) throw unsupported(`messages[${index}].tool_calls`, tool_calls);
    if (content == null && role !== "assistant") throw invalid(`messages[${index}].content`, "is required", content);
    return {
      role: role === "developer" ? "system" : role,
      content: typeof content === "string" ? content : (content ?? []).map(({ text }) => text).join("\n"),
    };
  });
  return toRequest(body, fields, { case: "chat", value: { messages } });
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

function unsupported(field: string, value: unknown): StatorError {
  return new StatorError(Code.Unimplemented, `${field} is not supported, got ${quote(value)}`, { field });
}
