/** The places for blocks below an engine's own cache, the quickest first. */
export const TIERS = ["host", "disk"] as const;
export type Tier = (typeof TIERS)[number];
/** The share of a block's computing that reading it saves. Absent until it has been timed. */
export type TierSavings = Partial<Record<Tier, number | undefined>>;

/** A run of blocks that entered or left an engine's cache, or else a tier. Changes apply in order. */
export type CacheChange = { kind: "stored" | "removed"; hashes: bigint[]; tier?: Tier } | { kind: "cleared" };

/** Adds a block to the last run if that is of its kind, or else starts a run. */
export function appendChange(changes: CacheChange[], kind: "stored" | "removed", hash: bigint): void {
  const last = changes.at(-1);
  if (last?.kind === kind && !last.tier) last.hashes.push(hash);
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
