/** Somewhere that a request can go. */
export interface Target {
  readonly id: string;
}

export interface RoutingPolicy {
  /** `candidates` is never empty. */
  choose<T extends Target>(candidates: readonly T[]): T;
}

export const POLICY_NAMES = ["round-robin", "random"] as const;
export type PolicyName = (typeof POLICY_NAMES)[number];

export function createPolicy(name: PolicyName): RoutingPolicy {
  let turn = 0;
  if (name === "round-robin") return { choose: (candidates) => candidates[turn++ % candidates.length]! };
  return { choose: (candidates) => candidates[Math.floor(Math.random() * candidates.length)]! };
}
