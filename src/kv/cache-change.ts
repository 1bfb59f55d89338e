/** A run of blocks that entered or left a cache. Changes apply in order. */
export type CacheChange = { kind: "stored" | "removed"; hashes: bigint[] } | { kind: "cleared" };

/** How busy an engine is. */
export interface EngineLoad {
  running: number;
  waiting: number;
  /** Prompt tokens that running and waiting requests have yet to compute. */
  prefillTokens: number;
  /** The lengths of running and waiting requests, added up. */
  contextTokens: number;
  /** Blocks held by running requests. */
  usedBlocks: number;
  /** Blocks that a new prompt could reuse, held or not. */
  cachedBlocks: number;
  totalBlocks: number;
}

export function idleLoad(totalBlocks: number): EngineLoad {
  return { running: 0, waiting: 0, prefillTokens: 0, contextTokens: 0, usedBlocks: 0, cachedBlocks: 0, totalBlocks };
}
