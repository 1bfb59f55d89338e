import { MovingRatio } from "../../common/moving-ratio.js";

/** Smaller chunks spend more on reading the weights and the context than on their own tokens. */
const LEAST_TOKENS = 16;

/** They bound how long a prefill holds up other requests. */
export interface PrefillLimits {
  /** The most prompt tokens in a step. */
  prefillChunkTokens: number;
  /** Replaces `prefillChunkTokens` while any request is decoding. */
  prefillChunkWhileDecoding?: number | undefined;
  /** Has a step take only as many as it can compute in this time, or in half of it while any request is decoding. */
  prefillStepMs?: number | undefined;
}

/** How many prompt tokens a step computes. */
export class PrefillBudget {
  readonly #msPerToken = new MovingRatio();

  constructor(private readonly limits: PrefillLimits) {}

  tokens(isDecoding: boolean): number {
    const { prefillChunkTokens, prefillChunkWhileDecoding = prefillChunkTokens, prefillStepMs } = this.limits;
    const most = isDecoding ? prefillChunkWhileDecoding : prefillChunkTokens;
    if (prefillStepMs === undefined) return most;
    const affordable = (isDecoding ? prefillStepMs / 2 : prefillStepMs) / (this.#msPerToken.value ?? Infinity);
    return Math.min(most, LEAST_TOKENS * Math.max(1, Math.round(affordable / LEAST_TOKENS)));
  }

  /** Takes the time of a step that had a prefill, and all of its tokens. */
  observe(tokens: number, ms: number): void {
    this.#msPerToken.add(ms, tokens);
  }
}

/** The share of a step that the oldest prompt keeps, however many shorter ones there are. */
const OLDEST_SHARE = 1 / 4;

/**
 * Divides a step's budget among prompts, given oldest first: the shortest go first, and the oldest always advances.
 * `take` is asked to let a prompt compute up to so many tokens in all, and gives how many it will.
 */
export function shareBudget<Prompt>(
  prompts: readonly Prompt[],
  budget: number,
  remainingOf: (prompt: Prompt) => number,
  take: (prompt: Prompt, most: number) => number,
): void {
  const [oldest] = prompts;
  if (oldest === undefined) return;
  const reserved = take(oldest, Math.ceil(budget * OLDEST_SHARE));
  let left = budget - reserved;
  for (const prompt of prompts.toSorted((a, b) => remainingOf(a) - remainingOf(b))) {
    if (left <= 0) break;
    const own = prompt === oldest ? reserved : 0;
    left -= take(prompt, left + own) - own;
  }
}
