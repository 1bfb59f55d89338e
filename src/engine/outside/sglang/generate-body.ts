import type { EngineRequest } from "../../engine.js";
import { cutoffsOf, hashedSalt, logitBiasOf } from "../body-fields.js";
import { parseSchema } from "../parse-schema.js";

const [ALL_TOKENS, MAX_TOP_K] = [-1, 2 ** 30];

/** A body for /generate that leaves nothing to the server's own defaults. */
export function generateBody(request: EngineRequest, eosTokenId: number | undefined): object {
  const { tokens, sampling, controls, stopTokenIds, maxTokens } = request;
  const form = controls?.constraint?.form;
  const { topK, topP } = cutoffsOf(request);
  return {
    input_ids: tokens,
    stream: true,
    cache_salt: hashedSalt(request.cacheKey),
    sampling_params: {
      max_new_tokens: maxTokens,
      min_new_tokens: Math.min(controls?.minTokens ?? 0, maxTokens),
      temperature: sampling.temperature,
      top_k: topK > 0 && topK < MAX_TOP_K ? topK : ALL_TOKENS,
      top_p: topP,
      min_p: sampling.minP,
      presence_penalty: 0,
      frequency_penalty: 0,
      repetition_penalty: 1,
      // It mixes the position in itself, so a moved answer keeps its draws. One seed slows its sampler for a whole batch.
      sampling_seed: sampling.temperature > 0 ? Number(BigInt.asUintN(52, sampling.seed)) : undefined,
      logit_bias: logitBiasOf(request),
      stop_token_ids: stopTokenIds,
      // This turns `stop_token_ids` off too, so the adapter applies them as well.
      ignore_eos: !form && !stopTokenIds.includes(eosTokenId!),
      json_schema: form?.case === "jsonSchema" ? JSON.stringify(parseSchema(form.value, "json_schema")) : undefined,
    },
  };
}
