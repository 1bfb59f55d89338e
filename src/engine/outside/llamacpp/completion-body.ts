import { xxh3 } from "../../../common/xxhash.js";
import type { LogitAdjustments, SamplingSettings } from "../../../request/sampling-rules.js";
import type { EngineRequest } from "../../engine.js";

/** llama-server's answer parser fails on bytes that are not UTF-8, as when an answer resumes inside a character. */
const PARSE_NOTHING = JSON.stringify({ parsers: [{ type: "epsilon" }], rules: {}, root: 0 });
/** llama-server's seeds have 32 bits, and the highest means a random one. */
const SEED_COUNT = 2n ** 32n - 1n;
const MAX_INT = 2 ** 31 - 1;

/** A body for /completion that leaves nothing to the server's own defaults. `prompt` has the answer so far too. */
export function completionBody(request: EngineRequest, prompt: number[], maxTokens: number): object {
  const { sampling, controls } = request;
  return {
    prompt,
    n_predict: maxTokens,
    return_tokens: true,
    chat_parser: PARSE_NOTHING,
    ...samplingFields(sampling, controls, prompt.length + maxTokens),
    // The position is mixed in, or a resumed answer would repeat its first draws.
    seed: Number(xxh3(String(prompt.length), BigInt.asUintN(64, sampling.seed)) % SEED_COUNT),
    n_probs: 0,
    // llama-server's `ignore_eos` forbids the end tokens, where Stator's goes on past them.
    ignore_eos: false,
    logit_bias: [...biasOf(request, prompt.length)],
  };
}

/** `maxLength` is that of the prompt and the answer together. */
export function samplingFields(
  { temperature, topK, topP, minP }: SamplingSettings,
  adjustments: LogitAdjustments | undefined,
  maxLength: number,
): object {
  const { frequencyPenalty = 0, repetitionPenalty = 1 } = adjustments ?? {};
  const hasPenalty = frequencyPenalty !== 0 || repetitionPenalty !== 1;
  return {
    // In Stator's order. Those that are not listed do not run.
    samplers: [...(hasPenalty ? ["penalties"] : []), "temperature", "top_k", "top_p", "min_p"],
    temperature,
    top_k: Math.min(topK, MAX_INT),
    top_p: topP,
    min_p: minP,
    repeat_last_n: hasPenalty ? maxLength : 0,
    repeat_penalty: repetitionPenalty,
    frequency_penalty: frequencyPenalty,
    presence_penalty: 0,
    mirostat: 0,
    dynatemp_range: 0,
  };
}

/** How many more tokens must come before a stop token, once the sequence has this length. */
export function tokensOwed({ tokens, controls }: EngineRequest, length: number): number {
  return Math.max(tokens.length + (controls?.minTokens ?? 0) - length, 0);
}

/** `false` forbids a token. */
function biasOf(request: EngineRequest, length: number): Map<number, number | false> {
  const { tokens, controls, stopTokenIds } = request;
  const bias = new Map(Object.entries(controls?.logitBias ?? {}).map(([token, value]) => [Number(token), value]));
  // llama-server's frequency penalty counts the prompt too, so each token gets back what that takes from it.
  if (controls?.frequencyPenalty)
    for (const token of tokens) bias.set(token, (bias.get(token) ?? 0) + controls.frequencyPenalty);
  const barred = tokensOwed(request, length) > 0 ? stopTokenIds : [];
  return new Map<number, number | false>([...bias, ...barred.map((token) => [token, false] as const)]);
}
