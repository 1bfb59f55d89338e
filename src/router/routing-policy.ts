import { cacheMiss } from "./scorers/cache-miss.js";
import { DEFAULT_QUEUE_WEIGHT, load } from "./scorers/load.js";
import { promptDelay } from "./scorers/prompt-delay.js";
import type { ScoredRequest, Scorer } from "./scorers/scorer.js";
import type { Target } from "./target.js";

/** Says which of `count` candidates is looked at first, and so wins a tie. `turn` counts the picks. */
type Picker = (count: number, turn: number) => number;

const inTurn: Picker = (count, turn) => turn % count;
const atRandom: Picker = (count) => Math.floor(Math.random() * count);

/** The values of `--router`. The target whose scores add up to the least wins. */
const POLICIES = {
  kv: { scorers: [load, cacheMiss, promptDelay], picker: inTurn },
  "round-robin": { scorers: [], picker: inTurn },
  random: { scorers: [], picker: atRandom },
  "least-loaded": { scorers: [load], picker: inTurn },
} satisfies Record<string, { scorers: Scorer[]; picker: Picker }>;

export type PolicyName = keyof typeof POLICIES;
export const POLICY_NAMES = Object.keys(POLICIES) as PolicyName[];

export interface RoutingOptions {
  router: PolicyName;
  prefillWeight: number;
  queueWeight?: number | undefined;
}

export interface RoutingPolicy {
  readonly name: PolicyName;
  /** Whether it has scorers. If not, no one need hash prompts or follow events. */
  readonly informed: boolean;
  /** `candidates` is never empty. */
  choose(candidates: readonly Target[], request: ScoredRequest): { target: Target; cost: number };
}

export function createPolicy({ router: name, prefillWeight, queueWeight }: RoutingOptions): RoutingPolicy {
  const { scorers, picker } = POLICIES[name];
  const weights = { prefillWeight, queueWeight: queueWeight ?? DEFAULT_QUEUE_WEIGHT };
  let turn = 0;
  return {
    name,
    informed: scorers.length > 0,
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
