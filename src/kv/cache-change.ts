/** A run of blocks that entered or left a cache. Changes apply in order. */
export type CacheChange = { kind: "stored" | "removed"; hashes: bigint[] } | { kind: "cleared" };

/** Adds a block to the last run if that is of its kind, or else starts a run. */
export function appendChange(changes: CacheChange[], kind: "stored" | "removed", hash: bigint): void {
  const last = changes.at(-1);
  if (last?.kind === kind) last.hashes.push(hash);
  else changes.push({ kind, hashes: [hash] });
}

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
