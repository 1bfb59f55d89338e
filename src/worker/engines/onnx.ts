import { totalmem } from "node:os";
import { memoryLimit } from "../../common/capacity.js";
import type { ProgressListener } from "../../common/progress.js";
import { invalid } from "../../common/stator-error.js";
import { GrammarCompiler } from "../../engine/grammar/grammar-compiler.js";
import { packVocabulary } from "../../engine/grammar/vocabulary.js";
import { type ConvertedModel, convertCheckpoint, sizeConversion } from "../../engine/onnx/convert/convert.js";
import { probeDevice } from "../../engine/onnx/gpu/probe-device.js";
import { ONNX_FEATURES, startOnnxEngine } from "../../engine/onnx/onnx-engine.js";
import { disableFlashAttention, loadRuntime } from "../../engine/onnx/runtime.js";
import { readDecoderSpec } from "../../model/architecture.js";
import { type Checkpoint, missingWeights, openCheckpoint } from "../../model/checkpoint.js";
import { readTextFiles } from "../../tokenizer/text-files.js";
import { readModelText } from "../model-text.js";
import { planBuiltIn } from "./built-in.js";
import type { EngineDefinition, LoadedModel, LoadHooks, ModelOptions, SizeOptions } from "./definition.js";
import { type Footprint, requireFit } from "./footprint.js";
import { embeddingFootprint, loadEmbedding } from "./onnx-embedding.js";
import { loadSpeech, speechFootprint } from "./onnx-speech.js";

export const GPU_PREFILL_CHUNK = 8192;
/** The share of the machine's memory that its workers' KV caches may take by default. */
const CACHE_MEMORY_SHARE = 1 / 3;
/** WebGPU does not tell how much memory a GPU has. */
const DEFAULT_GPU_CACHE_BYTES = 2 ** 32;
/** Host memory keeps a token in the pool, and in the row that computes on it. */
const HOST_CACHE_COPIES = 2;

export const ONNX: EngineDefinition = { movesKv: true, readsMedia: true, load, loadEmbedding, loadSpeech, footprint };

/** Downloads and converts whatever is missing. */
export async function prepareOnnxModel(
  { model, precision }: Pick<ModelOptions, "model" | "precision">,
  onProgress?: ProgressListener,
  warn?: (message: string) => void,
): Promise<{ checkpoint: Checkpoint; converted: ConvertedModel }> {
  const { directory } = await openCheckpoint(model, { weights: false, onProgress });
  // An unsupported model is refused before gigabytes of it are downloaded.
  await readDecoderSpec(directory);
  await readTextFiles(directory);
  const checkpoint = await openCheckpoint(model, { weights: true, onProgress });
  return { checkpoint, converted: await convertCheckpoint(checkpoint, { precision, onProgress, warn }) };
}

async function footprint(options: SizeOptions, onProgress?: ProgressListener): Promise<Footprint> {
  const { precision, device = "cpu", kvCacheTokens, kvCacheMemory = 0, overcommit } = options;
  const checkpoint = await openCheckpoint(options.model, { weights: false, onProgress });
  const ofOther = (await speechFootprint(checkpoint, options)) ?? (await embeddingFootprint(checkpoint, options));
  if (ofOther) return ofOther;
  const { residentBytes, kvBytesPerToken, disk } = await sizeConversion(checkpoint, precision);
  const cacheBytes = kvCacheTokens === undefined ? kvCacheMemory : kvCacheTokens * kvBytesPerToken * HOST_CACHE_COPIES;
  return {
    name: `${checkpoint.name} in ${precision}`,
    // A GPU holds the weights, and with WebGPU it may hold the cache too.
    weightBytes: overcommit || device !== "cpu" ? 0 : residentBytes,
    cacheBytes: overcommit || device === "webgpu" ? 0 : cacheBytes,
    disk: [...(await missingWeights(checkpoint)), disk],
  };
}

async function load(options: ModelOptions, { listener, logger, onProgress }: LoadHooks): Promise<LoadedModel> {
  const { threads, spin, favoursDecoding, maxBatchSize: maxSequences } = options;
  // A missing GPU is reported before gigabytes are downloaded for it.
  const deviceSetup = await probeDevice(options.device ?? "cpu");
  // The products of other precisions and devices round differently with the size of the batch.
  const isExact = options.precision === "q8" && deviceSetup.device === "cpu";
  if (isExact) disableFlashAttention();
  else if (options.exactTurns) logger.warn({}, "--exact-turns has no effect: only q8 on the CPU is exact");
  const needs = await footprint(options, onProgress);
  await requireFit([{ footprint: needs, count: 1 }]);
  // Where the runtime has no build, a download and a conversion would be in vain.
  if (needs.disk.some(({ bytes }) => bytes > 0)) await loadRuntime();
  const warn = (message: string): void => logger.warn({}, message);
  const { checkpoint, converted } = await prepareOnnxModel(options, onProgress, warn);
  const { architecture, kvBytesPerToken, fingerprint } = converted;
  const { contextLength, hiddenSize: embeddingSize } = architecture;
  if ((options.contextLength ?? 0) > contextLength) {
    throw invalid("--context-length", `must be at most the model's ${contextLength}`, options.contextLength);
  }
  // A GPU keeps a token once, in f16.
  const sizes = deviceSetup.cacheOnGpu
    ? {
        bytesPerToken: kvBytesPerToken / 2,
        defaultCacheBytes: DEFAULT_GPU_CACHE_BYTES,
        prefill: { prefillChunkTokens: GPU_PREFILL_CHUNK, prefillChunkWhileDecoding: 1024 },
      }
    : {
        bytesPerToken: kvBytesPerToken * HOST_CACHE_COPIES,
        defaultCacheBytes: defaultHostCacheBytes(needs.weightBytes),
        prefill: { prefillChunkTokens: 128, prefillChunkWhileDecoding: favoursDecoding ? 16 : undefined },
      };
  const modelText = await readModelText(checkpoint.directory);
  const facts = { ...sizes, checkpoint, modelText, contextLength, fingerprint, features: ONNX_FEATURES };
  const { card, cache, limits } = await planBuiltIn(facts, options, logger);

  const { text, textFiles } = modelText;
  const vocabSize = Math.min(text.vocabSize, architecture.vocabSize);
  const engine = await startOnnxEngine(
    { model: converted, deviceSetup, cache, threads, spin, maxSequences, sampledVocabSize: vocabSize, warn },
    limits,
    listener,
    new GrammarCompiler(() => packVocabulary(vocabSize, (id) => text.tokenBytes(id), card.stopTokenIds)),
  );
  return { engine, card, vocabSize, embeddingSize, textFiles, reportsCache: true, isExact };
}

function defaultHostCacheBytes(weightBytes: number): number {
  const share = Math.min(totalmem(), process.constrainedMemory() || Infinity) * CACHE_MEMORY_SHARE;
  return Math.min(share, memoryLimit().bytes - weightBytes);
}
