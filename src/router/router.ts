import { CacheView, type Overlaps } from "./cache-view.js";
import type { Prompt } from "./prompt.js";
import type { RoutingPolicy } from "./routing-policy.js";
import { contendedAmong } from "./scorers/contention.js";
import { ONLY_SEAT, type Seat } from "./seats.js";
import type { Target } from "./target.js";

export interface Decision {
  target: Target;
  overlapTokens: number;
  cost: number;
  /** Names the longest prefix that was cached anywhere. */
  prefixHash: bigint | undefined;
  /** The length of that prefix. */
  longestTokens: number;
  /** Every target's overlap in blocks, by column. The next decision overwrites it. */
  overlaps: Int32Array;
}

/** A request's claim on a target, which counts as load from the moment of the pick. Each method acts only once. */
export interface Booking {
  /** The first token has come, so the prompt is no longer queued work. */
  prefilled(): void;
  release(): void;
}

const NO_OVERLAPS: Overlaps = { blocks: new Int32Array(0), longestTokens: 0, longestHash: undefined };

/** Picks targets and keeps the books. It does no I/O, so a replay can drive it in simulated time. */
export class Router {
  readonly view: CacheView;
  bookings = 0;
  /** Open bookings, by their `prefixHash`. */
  readonly #sharers = new Map<bigint | undefined, number>();

  constructor(
    readonly policy: RoutingPolicy,
    private readonly now: () => number = () => performance.now(),
    private readonly seat: () => Seat = () => ONLY_SEAT,
  ) {
    this.view = new CacheView(now);
  }

  /** `candidates` must not be empty. It books nothing. */
  decide(candidates: readonly Target[], prompt: Prompt, policy: RoutingPolicy = this.policy): Decision {
    const weighsCache = policy.needs === "cache";
    const {
      blocks: overlaps,
      longestHash: prefixHash,
      longestTokens,
    } = weighsCache ? this.view.overlaps(prompt) : NO_OVERLAPS;
    const sharers = this.#sharers.get(prefixHash) ?? 0;
    const worth = weighsCache ? this.view.worth(prompt, overlaps) : overlaps;
    const isContended = weighsCache ? contendedAmong(candidates, worth, this.seat()) : undefined;
    const request = { tokenCount: prompt.tokenCount, overlaps: worth, sharers, isContended };
    const { target, cost } = policy.choose(candidates, request);
    const overlapTokens = (overlaps[target.column] ?? 0) * target.blockSize;
    return { target, cost, overlapTokens, prefixHash, longestTokens, overlaps };
  }

  /** The most tokens of the prompt that any target is thought to have. */
  longestCached(prompt: Prompt): number {
    return this.policy.needs === "cache" ? this.view.overlaps(prompt).longestTokens : 0;
  }

  book({ target, overlapTokens, prefixHash }: Decision, prompt: Prompt): Booking {
    const expectation =
      this.policy.needs === "cache" && this.view.expect(target, prompt, overlapTokens / (target.blockSize || 1));
    // A request whose tokens are not known still weighs something.
    const contextTokens = Math.max(prompt.tokenCount, 1);
    const prefillTokens = Math.max(prompt.tokenCount - overlapTokens, 0);
    target.requests++;
    target.prompts++;
    target.contextTokens += contextTokens;
    target.prefillTokens += prefillTokens;
    this.#count(prefixHash, 1);
    const [queuedTokens, bookedAt] = [target.prefillTokens, this.now()];
    let phase: "queued" | "prefilled" | "released" = "queued";
    const endPrefill = (): void => {
      target.prefillTokens -= prefillTokens;
      target.prompts--;
    };
    return {
      prefilled: () => {
        if (phase !== "queued") return;
        phase = "prefilled";
        target.timePrefill(queuedTokens, this.now() - bookedAt);
        endPrefill();
      },
      release: () => {
        if (phase === "released") return;
        if (phase === "queued") endPrefill();
        if (expectation) this.view.stopExpecting(expectation, phase === "prefilled");
        phase = "released";
        target.requests--;
        target.contextTokens -= contextTokens;
        this.#count(prefixHash, -1);
      },
    };
  }

  #count(prefixHash: bigint | undefined, change: number): void {
    this.bookings += change;
    const sharers = (this.#sharers.get(prefixHash) ?? 0) + change;
    if (sharers > 0 && prefixHash !== undefined) this.#sharers.set(prefixHash, sharers);
    else this.#sharers.delete(prefixHash);
  }
}
