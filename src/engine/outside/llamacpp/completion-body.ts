import { xxh3 } from "../../../common/xxhash.js";
import type { EngineRequest } from "../../engine.js";
import { parseSchema } from "../parse-schema.js";
import { checkSchema } from "./check-schema.js";

/** llama-server's answer parser fails on bytes that are not UTF-8, as when an answer resumes inside a character. */
const PARSE_NOTHING = JSON.stringify({ parsers: [{ type: "epsilon" }], rules: {}, root: 0 });
/** llama-server's seeds have 32 bits, and the highest means a random one. */
const SEED_COUNT = 2n ** 32n - 1n;
const MAX_INT = 2 ** 31 - 1;

/** A body for /completion that leaves nothing to the server's own defaults. */
export function completionBody({ sampling, controls }: EngineRequest, prompt: number[], maxTokens: number): object {
  const form = controls?.constraint?.form;
  const schema = form?.case === "jsonSchema" ? parseSchema(form.value, "json_schema") : undefined;
  checkSchema(schema, "json_schema");
  return {
    prompt,
    n_predict: maxTokens,
    return_tokens: true,
    chat_parser: PARSE_NOTHING,
    // In Stator's order. Those that are not listed, the penalties among them, do not run.
    samplers: ["temperature", "top_k", "top_p", "min_p"],
    temperature: sampling.temperature,
    top_k: Math.min(sampling.topK, MAX_INT),
    top_p: sampling.topP,
    min_p: sampling.minP,
    // The position is mixed in, or a resumed answer would repeat its first draws.
    seed: Number(xxh3(String(prompt.length), BigInt.asUintN(64, sampling.seed)) % SEED_COUNT),
    mirostat: 0,
    dynatemp_range: 0,
    n_probs: 0,
    // llama-server's `ignore_eos` forbids the end tokens, where Stator's goes on past them.
    ignore_eos: false,
    logit_bias: Object.entries(controls?.logitBias ?? {}).map(([token, bias]) => [Number(token), bias]),
    json_schema: schema,
  };
}
