import type { Demand } from "./demand.js";
import { MovingMean } from "./moving-mean.js";
import { type GatewayReport, Increments, type Observation } from "./observation.js";

const FACTOR = { first: 1.3, least: 1, most: 2.5 };
/** The share of requests that may miss a target. It is under 1%, as the factor rises only after misses. */
const BUDGET = 0.006;
/** How much the factor grows when a usual minute's requests all miss. */
const GAIN = 0.12;
/** So that one miss among few requests does not count as a bad minute. */
const LEAST_REQUESTS_A_MINUTE = 10;
const RATE_MEMORY_MS = 12 * 3_600_000;
/** Misses on workers that are less used than this have a cause that more workers would not cure. */
const BLAMED_USE = 0.6;
/** At a busy time a minute has many times the usual requests. It counts for no more than this many minutes. */
const MOST_MINUTES = 2;

/** How many replicas to keep for each that the load needs. Misses raise it, and requests that meet the targets lower it. */
export class Headroom {
  factor = FACTOR.first;
  readonly #increments = new Increments<NonNullable<GatewayReport["totals"]>>();
  readonly #perMinute = new MovingMean();

  /** `budgetShare` is how much of the misses that are allowed may be this service's. */
  constructor(private readonly budgetShare: number) {}

  /** With `isCapped`, the count is at its limit, so misses say nothing of the factor. */
  observe({ gateways, ready }: Observation, demand: Demand, elapsedMs: number, isCapped: boolean): void {
    const isBlamed = (need: number): boolean => !isCapped && need >= BLAMED_USE * ready;
    let [requests, misses] = [0, 0];
    for (const { requests: count, late, slow } of this.#increments.of(gateways).values()) {
      requests += count;
      misses += Math.max(isBlamed(Math.max(demand.prompts, demand.slots)) ? late : 0, isBlamed(demand.pace) ? slow : 0);
    }
    const perMinute = this.#perMinute.add((60_000 * requests) / elapsedMs, elapsedMs, RATE_MEMORY_MS);
    const minutes = (misses - BUDGET * this.budgetShare * requests) / Math.max(perMinute, LEAST_REQUESTS_A_MINUTE);
    const step = GAIN * Math.min(minutes, (MOST_MINUTES * elapsedMs) / 60_000);
    this.factor = Math.min(FACTOR.most, Math.max(FACTOR.least, this.factor * Math.exp(step)));
  }
}
