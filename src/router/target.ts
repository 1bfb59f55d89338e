import type { EngineLoad } from "../kv/cache-change.js";

/** Assumed of a worker that does not report the size of its cache. */
const ASSUMED_CACHE_TOKENS = 1_048_576;

/** What a router knows of one place where requests can go. */
export class Target {
  /** Prompt tokens queued there: this router's bookings, plus what the last report showed beyond them. */
  prefillTokens = 0;
  /** The lengths of the requests there, counted in the same way. */
  contextTokens = 0;
  /** Tokens that have entered its cache lately. `CacheView` fades the count. */
  writtenTokens = 0;
  cacheTokens = ASSUMED_CACHE_TOKENS;
  #othersPrefillTokens = 0;
  #othersContextTokens = 0;

  constructor(
    /** Its number in the index, and in each list of overlaps. */
    readonly column: number,
    /** 0 if it has no prefix cache. */
    readonly blockSize: number,
  ) {}

  /** A report counts every router's requests, so what exceeds this router's bookings is the others' work. */
  report(load: Pick<EngineLoad, "prefillTokens" | "contextTokens" | "totalBlocks">): void {
    const ownPrefillTokens = this.prefillTokens - this.#othersPrefillTokens;
    const ownContextTokens = this.contextTokens - this.#othersContextTokens;
    this.prefillTokens = Math.max(load.prefillTokens, ownPrefillTokens);
    this.contextTokens = Math.max(load.contextTokens, ownContextTokens);
    this.#othersPrefillTokens = this.prefillTokens - ownPrefillTokens;
    this.#othersContextTokens = this.contextTokens - ownContextTokens;
    this.cacheTokens = load.totalBlocks * this.blockSize || this.cacheTokens;
  }
}
