import { Code, quote, StatorError } from "../../../common/stator-error.js";
import type { EngineOutput, EngineRequest, Score } from "../../engine.js";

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
  { tokens: prompt, controls }: EngineRequest,
  isFirst: boolean,
): EngineOutput | undefined {
  if (!choice) return undefined;
  const { token_ids: ids, finish_reason: reason, logprobs } = choice;
  if (reason && reason !== "stop" && reason !== "length")
    throw new StatorError(Code.Internal, `vLLM ended an answer with the reason ${quote(reason)}`);
  const finish = (reason || undefined) as EngineOutput["finish"];
  if (!Array.isArray(ids) && !controls?.scoresPrompt)
    throw new StatorError(Code.Internal, "vLLM sent no token ids; it must be 0.10.2 or later");
  if (controls?.logprobs === undefined) return { tokens: ids!, finish };

  const scores = logprobs ? scoresOf(logprobs, controls.logprobs) : [];
  // With `echo`, those of the prompt come first.
  const echoed = isFirst && controls.scoresPrompt ? prompt : [];
  const promptScores = scores.splice(0, echoed.length);
  const tokens = ids ?? scores.map(({ tokenId }) => tokenId);
  // Nothing predicts a prompt's first token.
  checkScored(echoed.slice(1), promptScores.slice(1), "prompt");
  checkScored(tokens, scores, "answer");
  return { tokens, finish, scores, ...(promptScores.length > 0 && { promptScores }) };
}

function checkScored(tokens: readonly number[], scores: Score[], part: string): void {
  const isScore = ({ tokenId, logprob }: Score, index: number): boolean =>
    tokenId === tokens[index] && logprob !== undefined;
  if (scores.length !== tokens.length || !scores.every(isScore))
    throw new StatorError(Code.Internal, `vLLM did not score each token of the ${part}`);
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
