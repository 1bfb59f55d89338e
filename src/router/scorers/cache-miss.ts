import type { Scorer } from "./scorer.js";

/**
 * A token that is computed again costs far more than one that only sits in a neighbour's context. At 32, a conversation
 * stays with its worker unless that is very busy, and a burst on one prefix spreads after its first few requests.
 */
export const DEFAULT_PREFILL_WEIGHT = 32;
/**
 * New tokens cost this much more in a cache that has lately been rewritten whole, as they evict younger blocks. Without
 * it, the worker that first cached the chat template would draw every new conversation while other caches stood empty.
 */
const CHURN_SURCHARGE = 0.25;

/** The prompt tokens that a target would have to compute. */
export const cacheMiss: Scorer = (target, { tokenCount, overlaps, sharers }, { prefillWeight }) => {
  const uncachedTokens = tokenCount - overlaps[target.column]! * target.blockSize;
  // A second copy of a prefix in demand serves the requests to come, so they share its cost.
  const weight = Math.min(prefillWeight, Math.max(prefillWeight / (1 + sharers), 1));
  return uncachedTokens * weight * (1 + (CHURN_SURCHARGE * target.writtenTokens) / target.cacheTokens);
};
