import type { Score } from "../engine.js";
import { topCandidates } from "./sampler.js";

/** Stands for minus infinity, which JSON cannot hold. */
const LEAST_LOGPROB = -9999;

/** How likely `tokenId` is by these logits, with the `topCount` likeliest tokens. */
export function scoreToken(logits: Float32Array, tokenId: number, topCount: number): Score {
  const { values, ids } = topCandidates(logits, Math.min(Math.max(topCount, 1), logits.length));
  const ranked = ids.map((id, index) => ({ id, logit: values[index]! })).sort((a, b) => b.logit - a.logit);
  const peak = ranked[0]?.logit ?? 0;
  const logTotal = peak + Math.log(totalWeight(logits, peak));
  const scoreOf = (id: number): Score => {
    const logprob = logits[id]! - logTotal;
    return { tokenId: id, logprob: logprob > LEAST_LOGPROB ? Math.min(logprob, 0) : LEAST_LOGPROB };
  };
  return { ...scoreOf(tokenId), top: ranked.slice(0, topCount).map(({ id }) => scoreOf(id)) };
}

function totalWeight(logits: Float32Array, peak: number): number {
  let total = 0;
  for (let id = 0; id < logits.length; id++) total += Math.exp(logits[id]! - peak);
  return total;
}
