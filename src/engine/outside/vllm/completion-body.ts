import type { Constraint } from "../../../gen/stator/v1/generate_pb.js";
import type { LogitAdjustments, SamplingSettings } from "../../../request/sampling-rules.js";
import type { EngineRequest } from "../../engine.js";
import { cutoffsOf, hashedSalt, logitBiasOf } from "../body-fields.js";
import { parseSchema } from "../parse-schema.js";
import { structuralTagOf, structuralTagOfList } from "./structural-tag.js";

const MAX_INT = 2 ** 31 - 1;
/** vLLM 0.36 refuses more. With min_tokens, more would end the engine of an earlier one. */
export const MAX_STOP_TOKENS = 128;

/** What a body depends on, beside its request. */
export interface ServerFacts {
  model: string;
  vocabSize: number;
  /** From 0.36 on, vLLM leaves out the prompt's scores if it is asked for token ids. */
  scoresPromptBesideIds: boolean;
}

/** A body for /v1/completions that leaves nothing to the server's own defaults. */
export function completionBody(server: ServerFacts, request: EngineRequest): object {
  const { tokens, sampling, controls, kvTicket } = request;
  return {
    model: server.model,
    prompt: tokens,
    max_tokens: request.maxTokens,
    stream: true,
    // Without them, the scores tell the ids.
    return_token_ids: !controls?.scoresPrompt || server.scoresPromptBesideIds,
    ...samplingFields(sampling, controls),
    // The position is mixed in, or a resumed answer would repeat its first draws.
    seed: Number(BigInt.asUintN(52, sampling.seed + (BigInt(tokens.length) << 32n))),
    logit_bias: logitBiasOf(request),
    min_tokens: Math.min(controls?.minTokens ?? 0, request.maxTokens),
    // With min_tokens it uses them as indexes into the logits, and earlier versions do not check them.
    stop_token_ids: request.stopTokenIds.filter((token) => token < server.vocabSize).slice(0, MAX_STOP_TOKENS),
    // The request lists the end tokens that it wants. But a grammar has nothing to offer after one.
    ignore_eos: !controls?.constraint,
    structured_outputs: controls?.constraint && structuredOutputs(controls.constraint),
    logprobs: controls?.logprobs,
    return_tokens_as_token_ids: true,
    echo: controls?.scoresPrompt ?? false,
    cache_salt: hashedSalt(request.cacheKey),
    kv_transfer_params: kvTicket === undefined ? undefined : JSON.parse(kvTicket),
  };
}

export function samplingFields(sampling: SamplingSettings, adjustments: LogitAdjustments | undefined): object {
  const { topK, topP } = cutoffsOf({ sampling });
  return {
    temperature: sampling.temperature,
    top_k: topK > MAX_INT ? 0 : topK,
    top_p: topP,
    min_p: sampling.minP,
    presence_penalty: adjustments?.presencePenalty ?? 0,
    frequency_penalty: adjustments?.frequencyPenalty ?? 0,
    repetition_penalty: adjustments?.repetitionPenalty ?? 1,
  };
}

/** Asks for a prompt's KV to be computed and kept for another engine to fetch. */
export function prefillBody(model: string, { tokens, cacheKey }: EngineRequest): object {
  return {
    model,
    prompt: tokens,
    max_tokens: 1,
    temperature: 0,
    // A connector keeps the blocks of a request that ends by its length.
    ignore_eos: true,
    cache_salt: hashedSalt(cacheKey),
    kv_transfer_params: { do_remote_decode: true, do_remote_prefill: false },
  };
}

function structuredOutputs({ form }: Constraint): object | undefined {
  if (form.case === undefined) return undefined;
  if (form.case === "jsonSchema") return { json: JSON.stringify(parseSchema(form.value, "json_schema")) };
  return { structural_tag: form.case === "tagged" ? structuralTagOf(form.value) : structuralTagOfList(form.value) };
}
