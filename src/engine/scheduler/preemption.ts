import { groupBy } from "../../common/group-by.js";
import type { FairShares } from "../../request/fair-shares.js";
import type { Sequence } from "./sequence.js";

/** Flows that are nearer in size wait for a slot. To pause each other would have them compute their prompts again and again. */
const LIGHT_RATIO = 8;

/** Who gives way when running sequences outgrow the cache: the youngest of the lowest priority. `running` is oldest first. */
export function leastUrgent(running: readonly Sequence[]): Sequence {
  return running.reduce((least, sequence) => (sequence.flow.priority >= least.flow.priority ? sequence : least));
}

/**
 * Those that may be paused to make room for a waiting sequence, in the order to pause them: those of a lower priority,
 * and the youngest of a flow of its own priority that has had more tokens, and holds far more slots.
 */
export function pausableFor({ flow }: Sequence, running: readonly Sequence[], shares: FairShares): Sequence[] {
  if (running.every((other) => other.flow.id === flow.id)) return [];
  const byFlow = groupBy(running, (other) => other.flow.id);
  const kept = Math.max(1, LIGHT_RATIO * (byFlow.get(flow.id)?.length ?? 0));
  const givesWay = (other: Sequence): boolean => {
    if (other.tokens.length < other.unpausedUntil) return false;
    if (other.flow.priority !== flow.priority) return other.flow.priority > flow.priority;
    return byFlow.get(other.flow.id)!.indexOf(other) >= kept && shares.compare(flow, other.flow) <= 0;
  };
  const held = (other: Sequence): number => byFlow.get(other.flow.id)!.length;
  return running
    .filter(givesWay)
    .sort((a, b) => b.flow.priority - a.flow.priority || held(b) - held(a) || b.arrival - a.arrival);
}
