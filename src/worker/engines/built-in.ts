import { invalid } from "../../common/stator-error.js";
import type { CacheShape } from "../../engine/model-runner.js";
import type { SchedulerLimits } from "../../engine/scheduler/scheduler.js";
import type { ModelCard } from "../../gen/stator/v1/model_card_pb.js";
import { mediaKindsOf } from "../../model/architecture.js";
import type { Checkpoint } from "../../model/checkpoint.js";
import { mediaKindOf } from "../../request/chat-media.js";
import type { Logger } from "../../telemetry/logger.js";
import { cardOf, type ModelText } from "../model-text.js";
import type { ModelOptions } from "./definition.js";

const MAX_DEFAULT_CACHE_TOKENS = 65_536;
const MIN_DEFAULT_CACHE_TOKENS = 1024;

/** A model on an engine that runs under Stator's own scheduler. */
export interface BuiltInFacts extends Pick<ModelCard, "features" | "fingerprint"> {
  checkpoint: Checkpoint;
  modelText: ModelText;
  contextLength: number | undefined;
  /** The memory that one token takes in the KV cache. */
  bytesPerToken: number;
  /** The memory that the machine's workers share, unless an option sizes the cache. */
  defaultCacheBytes: number;
  /** Used unless `--prefill-chunk` is given. */
  prefill: Pick<SchedulerLimits, "prefillChunkTokens" | "prefillChunkWhileDecoding">;
}

/** Sizes the cache, sets the scheduler's limits, and writes the card. */
export async function planBuiltIn(
  facts: BuiltInFacts,
  options: ModelOptions,
  logger: Logger,
): Promise<{ card: ModelCard; cache: CacheShape; limits: SchedulerLimits }> {
  const { checkpoint, features, fingerprint } = facts;
  const { blockSize, prefillChunk, exactTurns } = options;
  const blockCount = Math.floor(cacheTokens(facts, options) / blockSize);
  const contextLength = Math.min(options.contextLength ?? facts.contextLength ?? Infinity, blockCount * blockSize);
  const prefill = prefillChunk === undefined ? facts.prefill : { prefillChunkTokens: prefillChunk };
  const limits = { contextLength, maxSequences: options.maxBatchSize, exactTurns, ...prefill };

  const mediaKinds = await mediaKindsOf(checkpoint.directory);
  const own = { name: checkpoint.name, contextLength, blockSize, features, fingerprint };
  const card = cardOf(facts.modelText, own, options, logger);
  card.media = mediaKinds.map(mediaKindOf);
  card.mediaPlaceholder = mediaKinds.length === 0 ? "" : mediaKinds.includes("audio") ? "<|AUDIO|>" : "<image>";
  return { card, cache: { blockSize, blockCount }, limits };
}

function cacheTokens({ bytesPerToken, defaultCacheBytes }: BuiltInFacts, options: ModelOptions): number {
  const { kvCacheTokens, kvCacheMemory, blockSize, workersOnHost } = options;
  const leastBytes = 2 * blockSize * bytesPerToken;
  if (kvCacheTokens === undefined && kvCacheMemory !== undefined && kvCacheMemory < leastBytes) {
    throw invalid("--kv-cache-memory", `must be at least two blocks, ${leastBytes} bytes`, kvCacheMemory);
  }
  const affordable = defaultCacheBytes / workersOnHost / bytesPerToken;
  const byDefault = Math.max(MIN_DEFAULT_CACHE_TOKENS, Math.min(affordable, MAX_DEFAULT_CACHE_TOKENS));
  const tokens = kvCacheTokens ?? (kvCacheMemory === undefined ? byDefault : kvCacheMemory / bytesPerToken);
  if (tokens >= 2 * blockSize) return tokens;
  throw invalid("--kv-cache-tokens", `must be at least two blocks, ${2 * blockSize}`, tokens);
}
