import { cacheMiss } from "./scorers/cache-miss.js";
import { contention } from "./scorers/contention.js";
import { DEFAULT_QUEUE_WEIGHT, load } from "./scorers/load.js";
import { promptDelay } from "./scorers/prompt-delay.js";
import type { ScoredRequest, Scorer } from "./scorers/scorer.js";
import type { Following, Target } from "./target.js";

/** Says which of `count` candidates is looked at first, and so wins a tie. `turn` counts the picks. */
type Picker = (count: number, turn: number) => number;

const inTurn: Picker = (count, turn) => turn % count;
const atRandom: Picker = (count) => Math.floor(Math.random() * count);

/** The values of `--router`. The target whose scores add up to the least wins. */
const POLICIES = {
  kv: { scorers: [load, cacheMiss, promptDelay, contention], picker: inTurn, needs: "cache" },
  "round-robin": { scorers: [], picker: inTurn, needs: "nothing" },
  random: { scorers: [], picker: atRandom, needs: "nothing" },
  "least-loaded": { scorers: [load], picker: inTurn, needs: "load" },
} satisfies Record<string, { scorers: Scorer[]; picker: Picker; needs: Following }>;

export type PolicyName = keyof typeof POLICIES;
export const POLICY_NAMES = Object.keys(POLICIES) as PolicyName[];

export interface RoutingOptions {
  router: PolicyName;
  prefillWeight: number;
  queueWeight?: number | undefined;
}

export interface RoutingPolicy {
  readonly name: PolicyName;
  /** What it must know of each worker. Only for `cache` are prompts hashed. */
  readonly needs: Following;
  /** `candidates` is never empty. */
  choose(candidates: readonly Target[], request: ScoredRequest): { target: Target; cost: number };
}

export function createPolicy({ router: name, prefillWeight, queueWeight }: RoutingOptions): RoutingPolicy {
  const { scorers, picker, needs } = POLICIES[name];
  const weights = { prefillWeight, queueWeight: queueWeight ?? DEFAULT_QUEUE_WEIGHT };
  let turn = 0;
  return {
    name,
    needs,
    choose(candidates, request) {
      let at = picker(candidates.length, turn++);
      let best = { target: candidates[at]!, cost: Number.POSITIVE_INFINITY };
      for (let left = candidates.length; left > 0 && best.cost > 0; left--) {
        const target = candidates[at]!;
        if (++at === candidates.length) at = 0;
        let cost = 0;
        for (let index = 0; index < scorers.length && cost < best.cost; index++)
          cost += scorers[index]!(target, request, weights);
        if (cost < best.cost) best = { target, cost };
      }
      return best;
    },
  };
}
