import type { Scorer } from "./scorer.js";

/** Against a token that must be computed. On the Mooncake trace, anything from 1 to 2 is within 1% of the best. */
const DELAY_WEIGHT = 2;

/**
 * The time that this prompt and those already queued on a target would cost each other. A worker computes the shortest
 * first, so of each pair one waits for the shorter's length. A prompt that is mostly cached there thus costs little.
 */
export const promptDelay: Scorer = (target, { tokenCount, overlaps }, { prefillWeight }) => {
  const uncachedTokens = tokenCount - overlaps[target.column]! * target.blockSize;
  return DELAY_WEIGHT * prefillWeight * Math.min(target.prefillTokens, uncachedTokens * Math.max(target.prompts, 1));
};
