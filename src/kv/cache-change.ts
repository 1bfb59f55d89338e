/** A run of blocks that entered or left a cache. Changes apply in order. */
export type CacheChange = { kind: "stored" | "removed"; hashes: bigint[] } | { kind: "cleared" };

/** How busy an engine is. */
export interface EngineLoad {
  running: number;
  waiting: number;
  /** Prompt tokens that running and waiting requests have yet to compute. */
  prefillTokens: number;
  /** Blocks held by running requests. */
  usedBlocks: number;
  /** Blocks that a new prompt could reuse, held or not. */
  cachedBlocks: number;
  totalBlocks: number;
}
