import type { Target } from "./target.js";

export const POLICY_NAMES = ["kv", "round-robin", "random", "least-loaded"] as const;
export type PolicyName = (typeof POLICY_NAMES)[number];

/**
 * A token that is computed again costs far more than one that only sits in a neighbour's context. At 16, a conversation
 * stays with its worker unless that is very busy, and a burst on one prefix spreads from about its fifth request.
 */
export const DEFAULT_PREFILL_WEIGHT = 16;
/** More gives sooner first tokens where long prompts arrive in bursts, and everywhere costs cache hits. */
export const DEFAULT_QUEUE_WEIGHT = 1;
/** How much more a new token costs in a cache that has lately been rewritten whole than in one that stood still. */
const CHURN_SURCHARGE = 0.25;

export interface RoutingOptions {
  router: PolicyName;
  /** What a token that a worker lacks costs, against one token of its load. */
  prefillWeight: number;
  /** What a prompt token that is queued on a worker costs, against one in its requests' contexts. */
  queueWeight?: number | undefined;
}

/** What a policy knows of a request. */
export interface Demand {
  tokenCount: number;
  /** How many of its blocks each target has, by column. */
  overlaps: Int32Array;
  /** Open requests whose longest cached prefix was the same as this one's. */
  sharers: number;
}

export interface RoutingPolicy {
  readonly name: PolicyName;
  /** Whether it reads `overlaps` and the targets' loads. If not, no one need hash prompts or follow events. */
  readonly informed: boolean;
  /** `candidates` is never empty. */
  choose(candidates: readonly Target[], demand: Demand): { target: Target; cost: number };
}

export function createPolicy({
  router: name,
  prefillWeight,
  queueWeight = DEFAULT_QUEUE_WEIGHT,
}: RoutingOptions): RoutingPolicy {
  let turn = 0;
  const blind = (pick: (count: number) => number): RoutingPolicy => ({
    name,
    informed: false,
    choose: (candidates) => ({ target: candidates[pick(candidates.length)]!, cost: 0 }),
  });
  if (name === "round-robin") return blind((count) => turn++ % count);
  if (name === "random") return blind((count) => Math.floor(Math.random() * count));

  const weighsCache = name === "kv";
  return {
    name,
    informed: true,
    choose(candidates, { tokenCount, overlaps, sharers }) {
      // A second copy of a prefix in demand serves the requests to come, so they share its cost.
      const weight = Math.min(prefillWeight, Math.max(prefillWeight / (1 + sharers), 1));
      let best = candidates[0]!;
      let lowest = Number.POSITIVE_INFINITY;
      // Starting further on each time makes ties take turns.
      let at = turn++ % candidates.length;
      for (let left = candidates.length; left > 0; left--) {
        const target = candidates[at]!;
        if (++at === candidates.length) at = 0;
        let cost = queueWeight * target.prefillTokens + target.contextTokens;
        if (cost >= lowest) continue;
        if (weighsCache) cost += missCost(target, tokenCount - overlaps[target.column]! * target.blockSize, weight);
        if (cost >= lowest) continue;
        best = target;
        lowest = cost;
      }
      return { target: best, cost: lowest };
    },
  };
}

/**
 * New tokens cost more in a cache that is turning over fast, where they evict younger blocks. Without this, the worker
 * that first cached the chat template would draw every new conversation while the others' caches stood empty.
 */
function missCost(target: Target, uncachedTokens: number, weight: number): number {
  return uncachedTokens * weight * (1 + (CHURN_SURCHARGE * target.writtenTokens) / target.cacheTokens);
}
