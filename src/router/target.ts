import type { EngineLoad, TierSavings } from "../kv/cache-change.js";

/** Assumed of a worker that does not report the size of its cache. */
const ASSUMED_CACHE_TOKENS = 1_048_576;

/** The measures of load that a router both books and hears reported. */
const MEASURES = ["requests", "prefillTokens", "contextTokens"] as const;

export const NO_SAVINGS: TierSavings = {};

/** What a process hears from a worker itself. With `cache` comes its load. */
export type Following = "cache" | "load" | "nothing";

/** What a router knows of one place where requests can go. */
export class Target {
  /** This router's bookings there, plus what the last report showed beyond them. So are the next two. */
  requests = 0;
  /** Prompt tokens that those requests have yet to compute. */
  prefillTokens = 0;
  /** Their lengths, added up. */
  contextTokens = 0;
  /** How many of this router's bookings have no first token yet. */
  prompts = 0;
  /** The longest queue of prompt tokens that it can be expected to compute within a second. */
  prefillRate = 0;
  /** Tokens that have entered its cache lately. `CacheView` fades the count. */
  writtenTokens = 0;
  /** Events that have told of new blocks. While it rises, the worker is computing. */
  storedEvents = 0;
  cacheTokens = ASSUMED_CACHE_TOKENS;
  savings = NO_SAVINGS;
  following: Following = "cache";
  /** Its place among its pool's workers, which is the same in every process. */
  position = 0;
  /** Its last report, and a count that rises with each piece of news. */
  reported: EngineLoad | undefined;
  version = 0;
  readonly #others = { requests: 0, prefillTokens: 0, contextTokens: 0 };

  constructor(
    /** Its number in the index, and in each list of overlaps. */
    readonly column: number,
    /** 0 if it has no prefix cache. */
    readonly blockSize: number,
  ) {}

  /** A first token has come `ms` after a request joined a queue of `queuedTokens`, counting its own. */
  timePrefill(queuedTokens: number, ms: number): void {
    // A short queue is mostly overhead, and one that was very quick may have been cached, so neither proves much.
    const rate = queuedTokens * Math.min(1000 / Math.max(ms, 1), 2);
    this.prefillRate = ms > 1000 ? rate : Math.max(this.prefillRate, rate);
  }

  /** A report counts every router's requests, so what exceeds this router's bookings is the others' work. */
  report(load: EngineLoad): void {
    this.reported = load;
    this.version++;
    const { prefillTokens, contextTokens } = load;
    const reported = { requests: load.running + load.waiting, prefillTokens, contextTokens };
    for (const measure of MEASURES) {
      const own = this[measure] - this.#others[measure];
      this[measure] = Math.max(reported[measure], own);
      this.#others[measure] = this[measure] - own;
    }
    this.cacheTokens = load.totalBlocks * this.blockSize || this.cacheTokens;
  }
}
