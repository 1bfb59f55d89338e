import type { Scorer } from "./scorer.js";

/**
 * The time that this prompt and those already queued on a target would cost each other. A worker computes the shortest
 * first, so of each pair one waits for the shorter's length. A prompt that is mostly cached there thus costs little.
 */
export const promptDelay: Scorer = (target, { tokenCount, overlaps }, { prefillWeight }) => {
  const uncachedTokens = tokenCount - overlaps[target.column]! * target.blockSize;
  return prefillWeight * Math.min(target.prefillTokens, uncachedTokens * Math.max(target.prompts, 1));
};
