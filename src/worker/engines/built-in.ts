import { create } from "@bufbuild/protobuf";
import { invalid } from "../../common/stator-error.js";
import type { CacheShape } from "../../engine/model-runner.js";
import type { PrefillLimits } from "../../engine/scheduler/prefill-budget.js";
import type { SchedulerLimits } from "../../engine/scheduler/scheduler.js";
import { type Capacity, CapacitySchema, type ModelCard } from "../../gen/stator/v1/model_card_pb.js";
import { mediaKindsOf } from "../../model/architecture.js";
import type { Checkpoint } from "../../model/checkpoint.js";
import { mediaKindOf } from "../../request/chat-media.js";
import type { Logger } from "../../telemetry/logger.js";
import { cardOf, type ModelText } from "../model-text.js";
import { DEFAULT_BLOCK_SIZE, type ModelOptions } from "./definition.js";

const MAX_DEFAULT_CACHE_TOKENS = 65_536;
const MIN_DEFAULT_CACHE_TOKENS = 1024;
const DEFAULT_BATCH_SIZE = 64;

/** What an engine's device makes of the options that are left open. */
export interface BuiltInSizes {
  /** Used unless `--block-size` is given. */
  defaultBlockSize?: number;
  /** The memory that one token takes in the KV cache. */
  bytesPerToken: number;
  defaultCacheTokens: number;
  mostCacheTokens?: number;
  /** See `CacheShape`. */
  pageBlocks?: number;
  defaultBatchSize?: number;
  /** Used unless `--prefill-chunk` is given. */
  prefill: PrefillLimits;
}

/** A model on an engine that runs under Stator's own scheduler. */
export interface BuiltInFacts extends BuiltInSizes, Pick<ModelCard, "features" | "fingerprint"> {
  checkpoint: Checkpoint;
  modelText: ModelText;
  contextLength: number | undefined;
}

/** For a cache in memory that all of the host's workers share. */
export function shareOfCache(
  bytes: number,
  bytesPerToken: number,
  { workersOnHost }: ModelOptions,
): Pick<BuiltInSizes, "bytesPerToken" | "defaultCacheTokens"> {
  const affordable = Math.min(bytes / workersOnHost / bytesPerToken, MAX_DEFAULT_CACHE_TOKENS);
  return { bytesPerToken, defaultCacheTokens: Math.max(MIN_DEFAULT_CACHE_TOKENS, affordable) };
}

/** Sizes the cache, sets the scheduler's limits, and writes the card. */
export async function planBuiltIn(
  facts: BuiltInFacts,
  options: ModelOptions,
  logger: Logger,
): Promise<{ card: ModelCard; cache: CacheShape; limits: SchedulerLimits }> {
  const { checkpoint, features, fingerprint, pageBlocks = 1, defaultBatchSize = DEFAULT_BATCH_SIZE } = facts;
  const blockSize = options.blockSize ?? facts.defaultBlockSize ?? DEFAULT_BLOCK_SIZE;
  const { prefillChunk, exactTurns, maxBatchSize: maxSequences = defaultBatchSize } = options;
  const blockCount = Math.floor(cacheTokens(facts, options, blockSize) / blockSize / pageBlocks) * pageBlocks;
  const contextLength = Math.min(options.contextLength ?? facts.contextLength ?? Infinity, blockCount * blockSize);
  const prefill = prefillChunk === undefined ? facts.prefill : { prefillChunkTokens: prefillChunk };
  const limits = { contextLength, maxSequences, exactTurns, ...prefill };

  const mediaKinds = await mediaKindsOf(checkpoint.directory);
  const own = { name: checkpoint.name, contextLength, blockSize, features, fingerprint };
  const card = cardOf(facts.modelText, own, options, logger);
  card.capacity = capacityOf(limits);
  card.media = mediaKinds.map(mediaKindOf);
  card.mediaPlaceholder = mediaKinds.length === 0 ? "" : mediaKinds.includes("audio") ? "<|AUDIO|>" : "<image>";
  return { card, cache: { blockSize, blockCount, pageBlocks }, limits };
}

export function capacityOf(limits: Pick<SchedulerLimits, "maxSequences" | "prefillChunkTokens">): Capacity {
  // While one step's prompts are computed, those of the next are there already.
  const backlogTokens = 2 * limits.prefillChunkTokens;
  return create(CapacitySchema, { maxRunning: limits.maxSequences, backlogTokens, isFair: true });
}

function cacheTokens(sizes: BuiltInSizes, { kvCacheTokens, kvCacheMemory }: ModelOptions, blockSize: number): number {
  const { bytesPerToken, defaultCacheTokens, mostCacheTokens = Infinity, pageBlocks = 1 } = sizes;
  const least = 2 * pageBlocks * blockSize;
  const unit = pageBlocks > 1 ? "pages" : "blocks";
  if (kvCacheTokens === undefined && kvCacheMemory !== undefined && kvCacheMemory < least * bytesPerToken) {
    throw invalid("--kv-cache-memory", `must be at least two ${unit}, ${least * bytesPerToken} bytes`, kvCacheMemory);
  }
  const tokens = kvCacheTokens ?? (kvCacheMemory === undefined ? defaultCacheTokens : kvCacheMemory / bytesPerToken);
  if (tokens >= least) return Math.min(tokens, mostCacheTokens);
  throw invalid("--kv-cache-tokens", `must be at least two ${unit}, ${least}`, Math.floor(tokens));
}
