import type { Scorer } from "./scorer.js";

/** The share of a prompt's computing that it is taken to lose to another gateway's, on a worker of that gateway's. */
const CONTENTION_SURCHARGE = 0.5;

/**
 * In a burst, gateways pick before they hear of each other's picks, and would all take the same idle workers. So each
 * has first claim on its own share of them, and goes to the others only for a cached prefix or when its own are busy.
 */
export const contention: Scorer = (target, { tokenCount, overlaps, seat }, { prefillWeight }) => {
  if (target.position % seat.count === seat.index) return 0;
  return CONTENTION_SURCHARGE * prefillWeight * (tokenCount - (overlaps[target.column] ?? 0) * target.blockSize);
};
