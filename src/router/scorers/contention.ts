import { isDealtTo, type Seat } from "../seats.js";
import type { Target } from "../target.js";
import type { ScoredRequest, Scorer } from "./scorer.js";

/** The share of a prompt's computing that it is taken to lose to another gateway's, on a worker of that gateway's. */
const CONTENTION_SURCHARGE = 0.5;

/**
 * In a burst, gateways pick before they hear of each other's picks, and would all take the same idle workers. So each
 * has first claim on its own share of them, and goes to the others only for a longer prefix or when its own are busy.
 */
export const contention: Scorer = (target, { tokenCount, overlaps, isContended }, { prefillWeight }) =>
  isContended?.(target)
    ? CONTENTION_SURCHARGE * prefillWeight * (tokenCount - overlaps[target.column]! * target.blockSize)
    : 0;

/** Those that are another gateway's, and have no more of the prompt than one of this gateway's own. */
export function contendedAmong(
  candidates: readonly Target[],
  overlaps: Int32Array,
  seat: Seat,
): ScoredRequest["isContended"] {
  if (seat.count === 1) return undefined;
  const isOwn = ({ position }: Target): boolean => isDealtTo(seat, position, candidates.length);
  const cachedOn = ({ column, blockSize }: Target): number => overlaps[column]! * blockSize;
  const ownTokens = candidates.reduce((most, target) => (isOwn(target) ? Math.max(most, cachedOn(target)) : most), -1);
  return (target) => !isOwn(target) && cachedOn(target) <= ownTokens;
}
