import { CacheTier, type TierSaving } from "../gen/stator/v1/kv_event_pb.js";
import { TIERS, type Tier, type TierSavings } from "./cache-change.js";

export const WIRE_TIERS: Record<Tier, CacheTier> = { host: CacheTier.HOST, disk: CacheTier.DISK };

/** Undefined for one of a later release. */
export function tierOf(wire: CacheTier): Tier | undefined {
  return TIERS.find((tier) => WIRE_TIERS[tier] === wire);
}

export function savingsToWire(savings: TierSavings): Pick<TierSaving, "tier" | "share">[] {
  return TIERS.flatMap((tier) => (savings[tier] === undefined ? [] : { tier: WIRE_TIERS[tier], share: savings[tier] }));
}

export function savingsFromWire(savings: readonly TierSaving[]): TierSavings {
  const valid = savings.filter(({ tier, share }) => tierOf(tier) && share >= 0 && share <= 1);
  return Object.fromEntries(valid.map(({ tier, share }) => [tierOf(tier), share]));
}
