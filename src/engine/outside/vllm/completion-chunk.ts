import { Code, quote, StatorError } from "../../../common/stator-error.js";
import type { EngineOutput, RequestControls, Score } from "../../engine.js";

/** Tokens are written "token_id:123". */
interface Logprobs {
  tokens: string[];
  token_logprobs: (number | null)[];
  top_logprobs: (Record<string, number> | null)[];
}

export interface Chunk {
  choices: { token_ids?: number[] | null; finish_reason?: string | null; logprobs?: Logprobs | null }[];
}

/** Undefined for a chunk that is no part of the answer, such as one of usage. */
export function outputOf(
  { choices: [choice] }: Chunk,
  controls: RequestControls | undefined,
): EngineOutput | undefined {
  if (!choice) return undefined;
  const { token_ids: tokens, finish_reason: reason, logprobs } = choice;
  if (!Array.isArray(tokens))
    throw new StatorError(Code.Internal, "vLLM sent no token ids; it must be 0.10.2 or later");
  if (reason && reason !== "stop" && reason !== "length")
    throw new StatorError(Code.Internal, `vLLM ended an answer with the reason ${quote(reason)}`);
  const output: EngineOutput = { tokens, finish: (reason || undefined) as EngineOutput["finish"] };
  if (!logprobs || controls?.logprobs === undefined) return output;
  const scores = scoresOf(logprobs, controls.logprobs);
  // With `echo`, those of the prompt come first.
  const promptScores = scores.splice(0, scores.length - tokens.length);
  return { ...output, scores, ...(promptScores.length > 0 && { promptScores }) };
}

function scoresOf({ tokens, token_logprobs: logprobs, top_logprobs: tops }: Logprobs, topCount: number): Score[] {
  const idOf = (token: string): number => Number(token.slice("token_id:".length));
  return tokens.map((token, index) => ({
    tokenId: idOf(token),
    logprob: logprobs[index] ?? undefined,
    // vLLM lists the sampled token among the alternatives, however unlikely it is.
    top: Object.entries(tops[index] ?? {})
      .map(([other, logprob]) => ({ tokenId: idOf(other), logprob }))
      .sort((a, b) => b.logprob - a.logprob)
      .slice(0, topCount),
  }));
}
