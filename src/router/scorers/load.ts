import type { Scorer } from "./scorer.js";

/** More gives sooner first tokens where long prompts arrive in bursts, and everywhere costs cache hits. */
export const DEFAULT_QUEUE_WEIGHT = 1;

/** The work that a target already has. */
export const load: Scorer = ({ prefillTokens, contextTokens }, _, { queueWeight }) =>
  queueWeight * prefillTokens + contextTokens;
