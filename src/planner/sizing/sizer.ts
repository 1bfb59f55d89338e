import { type Demand, DemandMeter } from "./demand.js";
import { Headroom } from "./headroom.js";
import { Hold } from "./hold.js";
import { MovingMean } from "./moving-mean.js";
import type { Observation, Targets } from "./observation.js";
import { StartUpTimer } from "./start-up.js";

/** The least time over which a burst is told from the usual load. */
const USUAL_MS = 600_000;
/** Headroom is kept for a burst, so a burst gets only this power of it. */
const BURST_HEADROOM = 0.2;
/** Rises come no oftener, so that a burst is met in a few steps. */
const RISE_GAP_MS = 6000;
/** A replica is added once this much of it is wanted, or less in a small service. */
const SHORTFALL = { replicas: 0.25, share: 0.1 };
/** One is removed only if the rest would have this much to spare, and no more than a share goes at once. */
const FALL = { spare: 1.125, share: 0.25 };

export interface SizerLimits extends Targets {
  minReplicas: number;
  maxReplicas: number;
  /** A prefill or decode service. A request can miss at either, so each is allowed half the misses. */
  isSplit?: boolean;
}

export interface Decision {
  count: number;
  reason: string;
}

/** Decides one service's count from observations of it. It has no clock, and does nothing itself. */
export class Sizer {
  readonly #meter: DemandMeter;
  readonly #headroom: Headroom;
  readonly #startUp = new StartUpTimer();
  readonly #hold = new Hold();
  readonly #trend = { near: new MovingMean(), far: new MovingMean() };
  #lastAtMs: number | undefined;

  constructor(private readonly limits: SizerLimits) {
    this.#meter = new DemandMeter(limits);
    this.#headroom = new Headroom(limits.isSplit ? 1 / 2 : 1);
  }

  decide(observation: Observation): Decision | undefined {
    const { atMs, count } = observation;
    const elapsedMs = atMs - (this.#lastAtMs ?? atMs);
    this.#lastAtMs = atMs;
    this.#startUp.observe(observation);
    const startUpMs = this.#startUp.ms;
    const hold = this.#hold;
    hold.observe(observation, elapsedMs, startUpMs);
    // Where a start is slow, a few more seconds to be sure cost little.
    const memoryMs = Math.min(Math.max(startUpMs / 6, 10_000), 60_000);
    const demand = this.#meter.measure(observation, elapsedMs, memoryMs, Math.max(2 * startUpMs, 30_000));

    const [least, most] = [Math.max(1, this.limits.minReplicas), this.limits.maxReplicas];
    if (count < least) return { count: least, reason: `its least count is ${least}` };
    if (count > most) return { count: most, reason: `its max-replicas is ${most}` };
    if (!demand) {
      // Silence is no sign that the load has gone.
      hold.restart(atMs);
      return undefined;
    }
    this.#headroom.observe(observation, demand, elapsedMs, observation.ready >= most);
    const need = Math.max(demand.prompts, demand.pace, demand.slots);
    const wanted = Math.max(
      Math.min(this.#usualAfterStartUp(need, elapsedMs), need) * this.#headroom.factor,
      need * this.#headroom.factor ** BURST_HEADROOM,
      need + demand.backlog,
    );
    const peak = hold.peakWith(atMs, wanted);

    const higher = Math.min(most, Math.ceil(wanted - Math.min(SHORTFALL.replicas, SHORTFALL.share * count)));
    if (higher > count && atMs - hold.roseAtMs >= RISE_GAP_MS)
      return { count: higher, reason: whyMore(demand, need, wanted, startUpMs) };
    const lower = Math.max(least, Math.ceil(peak * FALL.spare), Math.floor((1 - FALL.share) * count));
    if (lower >= count || !hold.allowsFall(atMs)) return undefined;
    return { count: lower, reason: `at most ${peak.toFixed(1)} replicas were wanted in the last ${seconds(hold.ms)}` };
  }

  /** The usual need, and what its trend will add by the time that a replica asked for now is ready. */
  #usualAfterStartUp(need: number, elapsedMs: number): number {
    // On a ramp each mean lags by its memory, so the gap between them gives the slope.
    const lagMs = Math.max(4 * this.#startUp.ms, USUAL_MS);
    const near = this.#trend.near.add(need, elapsedMs, lagMs);
    const gap = near - this.#trend.far.add(need, elapsedMs, 2 * lagMs);
    return near + Math.max(0, (gap / lagMs) * this.#startUp.ms);
  }
}

function whyMore({ prompts, pace, backlog, queued }: Demand, need: number, wanted: number, startUpMs: number): string {
  const limit = need === pace ? "target-inter-token" : need === prompts ? "computing prompts" : "room in the batch";
  const extra = wanted === need + backlog ? `for ${Math.round(queued)} waiting requests` : "as headroom";
  const sum = `${limit} needs ${need.toFixed(1)} replicas, and ${(wanted - need).toFixed(1)} more ${extra}`;
  return `${sum}; a start takes about ${seconds(startUpMs)}`;
}

function seconds(ms: number): string {
  return `${Math.round(ms / 1000)} s`;
}
