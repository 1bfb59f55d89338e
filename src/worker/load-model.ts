import { totalmem } from "node:os";
import type { ProgressListener } from "../common/progress.js";
import { invalid } from "../common/stator-error.js";
import type { Engine, EngineListener } from "../engine/engine.js";
import { GrammarCompiler } from "../engine/grammar/grammar-compiler.js";
import { packVocabulary } from "../engine/grammar/vocabulary.js";
import type { CacheShape } from "../engine/model-runner.js";
import { type ConvertedModel, convertCheckpoint, type Precision } from "../engine/onnx/convert/convert.js";
import type { Device, DeviceSetup } from "../engine/onnx/devices.js";
import { probeDevice } from "../engine/onnx/gpu/probe-device.js";
import { ONNX_FEATURES, startOnnxEngine } from "../engine/onnx/onnx-engine.js";
import type { SchedulerLimits } from "../engine/scheduler/scheduler.js";
import { startSimEngine } from "../engine/sim/sim-engine.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { mediaKindsOf, readArchitecture } from "../model/architecture.js";
import { type Checkpoint, openCheckpoint } from "../model/checkpoint.js";
import { mediaKindOf } from "../request/chat-media.js";
import type { Logger } from "../telemetry/logger.js";
import { readTextFiles, type TextFiles } from "../tokenizer/text-files.js";
import { type CardOptions, cardOf, readModelText } from "./model-text.js";
import { connectOutsideModel, type EngineAddress } from "./outside-model.js";

export const ENGINE_NAMES = ["onnx", "sim", "vllm", "llamacpp"] as const;

export const GPU_PREFILL_CHUNK = 8192;

const MAX_DEFAULT_CACHE_TOKENS = 65_536;
const MIN_DEFAULT_CACHE_TOKENS = 1024;
/** The share of the machine's memory that its workers' KV caches may take by default. */
const CACHE_MEMORY_SHARE = 1 / 3;
/** WebGPU does not tell how much memory a GPU has. */
const DEFAULT_GPU_CACHE_BYTES = 2 ** 32;

/** What a simulated token counts as against a memory budget: that of an 8B model in 16 bits. */
const SIM_BYTES_PER_TOKEN = 128 * 1024;

export interface ModelSource {
  /** A hub id or a folder. */
  model: string;
  engine: (typeof ENGINE_NAMES)[number];
  precision: Precision;
}

export interface ModelOptions extends ModelSource, Omit<CardOptions, "engine"> {
  /** For an engine in another process. */
  outside?: EngineAddress | undefined;
  device?: Device | undefined;
  blockSize: number;
  kvCacheTokens?: number | undefined;
  /** In bytes. `kvCacheTokens` wins over it. */
  kvCacheMemory?: number | undefined;
  contextLength?: number | undefined;
  maxBatchSize: number;
  prefillChunk?: number | undefined;
  /** Whether a steady pace of tokens matters more than quick local prefill, as it does on a decode worker. */
  favoursDecoding: boolean;
  threads: number;
  /** How many workers share this machine's memory. */
  workersOnHost: number;
  /** Whether idle threads may spin: faster on cores of their own, slower on shared ones. */
  spin: boolean;
  simSpeedup: number;
}

export interface LoadedModel {
  engine: Engine;
  card: ModelCard;
  vocabSize: number;
  /** The width of a row of embeddings. 0 on an engine that reads none. */
  embeddingSize: number;
  textFiles: TextFiles;
  /** Whether the engine tells its listener of cached blocks. */
  reportsCache: boolean;
  /** For an engine that may go away and return. `reconnect` waits for that, and gives this model's successor. */
  outage?: { begins: Promise<Error>; reconnect(): Promise<LoadedModel> };
}

export interface LoadHooks {
  listener: EngineListener;
  logger: Logger;
  onProgress?: ProgressListener | undefined;
  /** Ends a wait for an outside engine. */
  signal?: AbortSignal;
}

/** Downloads and converts whatever is missing. Only the ONNX engine needs weights. */
export async function prepareModel(
  { model, engine, precision }: ModelSource,
  onProgress: ProgressListener | undefined,
): Promise<{ checkpoint: Checkpoint; converted?: ConvertedModel }> {
  const withoutWeights = await openCheckpoint(model, { weights: false, onProgress });
  if (engine !== "onnx") return { checkpoint: withoutWeights };
  // An unsupported model is refused before gigabytes of it are downloaded.
  await readArchitecture(withoutWeights.directory);
  await readTextFiles(withoutWeights.directory);
  const checkpoint = await openCheckpoint(model, { weights: true, onProgress });
  return { checkpoint, converted: await convertCheckpoint(checkpoint, { precision, onProgress }) };
}

/** Starts an engine on a model, and writes the card that describes the two. */
export async function loadModel(options: ModelOptions, hooks: LoadHooks): Promise<LoadedModel> {
  const { listener, logger } = hooks;
  // A missing GPU is reported before gigabytes are downloaded for it.
  const deviceSetup = await probeDevice(options.engine === "onnx" ? (options.device ?? "cpu") : "cpu");
  const { checkpoint, converted } = await prepareModel(options, hooks.onProgress);
  const modelText = await readModelText(checkpoint.directory);
  if (options.outside) return connectOutsideModel(modelText, options, hooks);
  const { text, textFiles, generation } = modelText;

  const cache = cacheShape(options, converted, deviceSetup);
  const modelContext = converted?.architecture.contextLength ?? generation.contextLength;
  if (converted && (options.contextLength ?? 0) > modelContext!) {
    throw invalid("--context-length", `must be at most the model's ${modelContext}`, options.contextLength);
  }
  const limits = {
    contextLength: Math.min(options.contextLength ?? modelContext ?? Infinity, cache.blockCount * cache.blockSize),
    maxSequences: options.maxBatchSize,
    ...prefillChunks(options, deviceSetup),
  };
  const vocabSize = Math.min(text.vocabSize, converted?.architecture.vocabSize ?? Infinity);
  const mediaKinds = await mediaKindsOf(checkpoint.directory);
  const own = {
    name: checkpoint.name,
    contextLength: limits.contextLength,
    blockSize: cache.blockSize,
    // The simulated engine has no logits to work on.
    features: converted ? ONNX_FEATURES : [],
    fingerprint: converted?.fingerprint ?? `sim-${modelText.tokenizerDigest}`,
  };
  const card = cardOf(modelText, own, options, logger);
  card.media = mediaKinds.map(mediaKindOf);
  card.mediaPlaceholder = mediaKinds.length === 0 ? "" : mediaKinds.includes("audio") ? "<|AUDIO|>" : "<image>";

  const { threads, spin, maxBatchSize: maxSequences } = options;
  const warn = (message: string): void => logger.warn({}, message);
  const engine = converted
    ? await startOnnxEngine(
        { model: converted, deviceSetup, cache, threads, spin, maxSequences, sampledVocabSize: vocabSize, warn },
        limits,
        listener,
        new GrammarCompiler(() => packVocabulary(vocabSize, (id) => text.tokenBytes(id), card.stopTokenIds)),
      )
    : startSimEngine({ cache, tokenRange: ordinaryTokens(vocabSize), speedup: options.simSpeedup }, limits, listener);
  return {
    engine,
    card,
    vocabSize,
    embeddingSize: converted?.architecture.hiddenSize ?? 0,
    textFiles,
    reportsCache: true,
  };
}

function prefillChunks(
  { prefillChunk, engine, favoursDecoding }: ModelOptions,
  { cacheOnGpu }: DeviceSetup,
): Pick<SchedulerLimits, "prefillChunkTokens" | "prefillChunkWhileDecoding"> {
  if (prefillChunk !== undefined) return { prefillChunkTokens: prefillChunk };
  if (engine !== "onnx") return { prefillChunkTokens: 2048 };
  if (cacheOnGpu) return { prefillChunkTokens: GPU_PREFILL_CHUNK, prefillChunkWhileDecoding: 1024 };
  return { prefillChunkTokens: 128, prefillChunkWhileDecoding: favoursDecoding ? 16 : undefined };
}

function cacheShape(
  options: ModelOptions,
  converted: ConvertedModel | undefined,
  { cacheOnGpu }: DeviceSetup,
): CacheShape {
  const { blockSize } = options;
  const memory = Math.min(totalmem(), process.constrainedMemory() || Infinity);
  // In host memory a token is kept twice: in the pool, and in the row that is computing on it. A GPU has it once, in f16.
  const bytesPerToken = (cacheOnGpu ? 1 / 2 : 2) * (converted?.kvBytesPerToken ?? SIM_BYTES_PER_TOKEN);
  const budget = cacheOnGpu ? DEFAULT_GPU_CACHE_BYTES : memory * CACHE_MEMORY_SHARE;
  const affordable = budget / options.workersOnHost / (converted ? bytesPerToken : 1);
  const byDefault = Math.max(MIN_DEFAULT_CACHE_TOKENS, Math.min(affordable, MAX_DEFAULT_CACHE_TOKENS));
  const { kvCacheTokens, kvCacheMemory } = options;
  if (kvCacheTokens === undefined && kvCacheMemory !== undefined && kvCacheMemory < 2 * blockSize * bytesPerToken) {
    throw invalid(
      "--kv-cache-memory",
      `must be at least two blocks, ${2 * blockSize * bytesPerToken} bytes`,
      kvCacheMemory,
    );
  }
  const tokens = kvCacheTokens ?? (kvCacheMemory === undefined ? byDefault : kvCacheMemory / bytesPerToken);
  if (tokens < 2 * blockSize)
    throw invalid("--kv-cache-tokens", `must be at least two blocks, ${2 * blockSize}`, tokens);
  return { blockSize, blockCount: Math.floor(tokens / blockSize) };
}

/** Tokenizers keep their special and single-byte tokens at the two ends of the vocabulary. */
function ordinaryTokens(vocabSize: number): { first: number; end: number } {
  return { first: Math.floor(vocabSize / 4), end: Math.ceil(vocabSize / 2) };
}
