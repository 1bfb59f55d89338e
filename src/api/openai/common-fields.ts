import { z } from "zod";
import type { JsonSource } from "../../common/json.js";
import { listOf } from "../../common/parse-with.js";
import { invalid, quote, unsupported } from "../../common/stator-error.js";
import { checkCount, MAX_BIASED_TOKENS, MAX_STOP_STRINGS, MAX_STOP_TOKENS } from "../../request/request-limits.js";
import type { StartInit } from "../../rpc/generate/types.js";
import { jsonObject, MAX_UINT32, toUint32, uint32 } from "../field-types.js";

/** Of one request: its prompts times `n`. */
export const MAX_CHOICES = 128;
const MIN_BIAS = -100;
export const ANY_OBJECT = '{"type":"object"}';

/** llama-server and Ollama take -1 and -2 for "no limit". */
const tokenLimit = z.int().min(-2).nullish();
/** llama-server also takes pairs of a token and its bias. */
const biasPairs = listOf(z.tuple([z.unknown(), z.unknown()]), MAX_BIASED_TOKENS);

const responseFormat = z.object({
  type: z.enum(["text", "json_object", "json_schema"]),
  json_schema: z.object({ schema: jsonObject.nullish() }).nullish(),
  // Where llama-server's clients put it.
  schema: z.unknown().optional(),
});

/** What both routes take. Ranges that gRPC clients must keep too are checked once, in the gateway. */
export const commonFields = z.object({
  model: z.string().nullish(),
  n: z.int().min(1).max(MAX_CHOICES).nullish(),
  best_of: z.int().nullish(),
  max_tokens: tokenLimit,
  max_completion_tokens: tokenLimit,
  min_tokens: uint32.nullish(),
  temperature: z.number().nullish(),
  top_p: z.number().nullish(),
  top_k: z.int().min(-1).nullish(),
  min_p: z.number().nullish(),
  presence_penalty: z.number().nullish(),
  frequency_penalty: z.number().nullish(),
  repetition_penalty: z.number().nullish(),
  logit_bias: z.union([jsonObject, biasPairs], "must be an object, or pairs of a token id and a bias").nullish(),
  seed: z
    .number()
    .min(-(2 ** 63))
    .max(2 ** 64)
    .refine(Number.isInteger, "must be an integer")
    .nullish(),
  stop: z
    .union([z.string(), listOf(z.string(), MAX_STOP_STRINGS)], `must be a string or up to ${MAX_STOP_STRINGS} of them`)
    .nullish(),
  stop_token_ids: listOf(uint32, MAX_STOP_TOKENS).nullish(),
  response_format: responseFormat.nullish(),
  cache_salt: z.string().nullish(),
  worker_id: z.string().nullish(),
  ignore_eos: z.boolean().nullish(),
  verbosity: z.enum(["low", "medium", "high"]).nullish(),
  structured_outputs: jsonObject.nullish(),
  include_stop_str_in_output: z.boolean().nullish(),
  include_reasoning: z.boolean().nullish(),
  stream: z.boolean().nullish(),
  stream_options: z
    .object({ include_usage: z.boolean().nullish(), include_obfuscation: z.boolean().nullish() })
    .nullish(),
});

export type CommonFields = z.output<typeof commonFields>;

/** What the starts of all of a request's choices share. */
export function toSharedStart(fields: CommonFields, source: JsonSource): StartInit {
  const { best_of: bestOf, n } = fields;
  if (bestOf != null && bestOf !== (n ?? 1)) throw unsupported("best_of", bestOf);
  if (fields.stream_options?.include_obfuscation) throw unsupported("stream_options.include_obfuscation", true);
  const schema = schemaOf(fields.response_format, source);
  const stop = [fields.stop ?? []].flat();
  const maxTokens = fields.max_completion_tokens ?? fields.max_tokens ?? -1;
  return {
    model: fields.model ?? "",
    maxTokens: maxTokens < 0 ? undefined : toUint32(maxTokens),
    minTokens: fields.min_tokens ?? 0,
    sampling: {
      temperature: fields.temperature ?? undefined,
      // vLLM's clients send -1 for "all".
      topK: toUint32(fields.top_k),
      topP: fields.top_p ?? undefined,
      minP: fields.min_p ?? undefined,
      presencePenalty: fields.presence_penalty ?? undefined,
      frequencyPenalty: fields.frequency_penalty ?? undefined,
      repetitionPenalty: fields.repetition_penalty ?? undefined,
      logitBias: toLogitBias(fields.logit_bias ?? {}),
    },
    constraint: schema === undefined ? undefined : { form: { case: "jsonSchema", value: schema } },
    // Front ends send an empty string for a box that was left blank.
    stop: stop.some(Boolean) ? stop : [],
    stopTokenIds: fields.stop_token_ids ?? [],
    cacheSalt: fields.cache_salt ?? "",
    workerId: fields.worker_id ?? "",
    ignoreEos: fields.ignore_eos ?? false,
  };
}

/** Of the choice with this index. llama-server, vLLM and Ollama take -1 for "any". */
export function seedOf({ seed }: CommonFields, index: number): bigint | undefined {
  return seed == null || seed === -1 ? undefined : BigInt.asIntN(64, BigInt(seed) + BigInt(index));
}

function schemaOf(format: CommonFields["response_format"], source: JsonSource): string | undefined {
  if (!format || format.type === "text") return undefined;
  if (format.type === "json_object" || (format.schema && !format.json_schema)) return ANY_OBJECT;
  if (!format.json_schema) throw invalid("response_format.json_schema", "must be an object", format.json_schema);
  return format.json_schema.schema ? source.at("response_format", "json_schema", "schema").text : ANY_OBJECT;
}

function toLogitBias(table: Record<string, unknown> | [unknown, unknown][]): Record<number, number> {
  const given = Array.isArray(table) ? Object.fromEntries(table.map(([id, bias]) => [quote(id), bias])) : table;
  const keys = Object.keys(given);
  checkCount("logit_bias", keys.length, MAX_BIASED_TOKENS);
  const biases: Record<number, number> = {};
  for (const key of keys) {
    const [id, bias] = [Number(key), given[key] === false ? MIN_BIAS : given[key]];
    if (!/^\d+$/.test(key) || id > MAX_UINT32) throw invalid("logit_bias", "must have token ids as keys", key);
    if (typeof bias !== "number") throw invalid(`logit_bias[${id}]`, "must be a number", bias);
    biases[id] = bias;
  }
  return biases;
}
