import type { ProgressListener } from "../../common/progress.js";
import { invalid } from "../../common/stator-error.js";
import type { AdapterLoader } from "../../engine/engine.js";
import { GrammarCompiler } from "../../engine/grammar/grammar-compiler.js";
import { packVocabulary } from "../../engine/grammar/vocabulary.js";
import { type ConvertedModel, convertCheckpoint, storedPrecision } from "../../engine/onnx/convert/convert.js";
import { packAdapter } from "../../engine/onnx/cpu/pack-adapter.js";
import { type Device, defaultPrecision } from "../../engine/onnx/devices.js";
import { blockBytesOf, sequenceShapeOf } from "../../engine/onnx/kv-shape.js";
import { ONNX_FEATURES, startOnnxEngine } from "../../engine/onnx/onnx-engine.js";
import { disableFlashAttention, loadRuntime } from "../../engine/onnx/runtime.js";
import { readDecoderSpec } from "../../model/architecture.js";
import { type Checkpoint, missingWeights, openCheckpoint } from "../../model/checkpoint.js";
import { type DecoderSpec, hasExperts } from "../../model/decoder-spec.js";
import { listModules } from "../../model/lora/read-adapter.js";
import { readTextFiles } from "../../tokenizer/text-files.js";
import { wantsAdapters } from "../adapters/worker-adapters.js";
import { readModelText } from "../model-text.js";
import { planBuiltIn } from "./built-in.js";
import type { EngineDefinition, LoadedModel, LoadHooks, ModelOptions, SizeOptions } from "./definition.js";
import { type Footprint, requireFit } from "./footprint.js";
import { planCuda } from "./onnx-cuda.js";
import { type DevicePlan, planCpu, planWebGpu } from "./onnx-device.js";
import { embeddingFootprint, loadEmbedding } from "./onnx-embedding.js";
import { sizeModel } from "./onnx-size.js";
import { prepareDraft, whyNotSpeculate } from "./onnx-speculation.js";
import { loadSpeech, speechFootprint } from "./onnx-speech.js";

const PLANS: Record<Device, (options: ModelOptions) => Promise<DevicePlan>> = {
  cpu: planCpu,
  webgpu: planWebGpu,
  cuda: planCuda,
};

export const ONNX: EngineDefinition = {
  movesKv: true,
  readsMedia: true,
  takesAdapters: true,
  load,
  loadEmbedding,
  loadSpeech,
  footprint,
};

/** Downloads and converts whatever is missing. */
export async function prepareOnnxModel(
  { model, precision }: Pick<ModelOptions, "model" | "precision">,
  onProgress?: ProgressListener,
  warn?: (message: string) => void,
): Promise<{ checkpoint: Checkpoint; converted: ConvertedModel }> {
  const checkpoint = await fetchCheckpoint(model, onProgress);
  const converted = await convertCheckpoint(checkpoint, { precision: storedPrecision(precision), onProgress, warn });
  return { checkpoint, converted };
}

async function fetchCheckpoint(model: string, onProgress?: ProgressListener): Promise<Checkpoint> {
  const { directory } = await openCheckpoint(model, { weights: false, onProgress });
  // An unsupported model is refused before gigabytes of it are downloaded.
  await readDecoderSpec(directory);
  await readTextFiles(directory);
  return openCheckpoint(model, { weights: true, onProgress });
}

async function footprint(options: SizeOptions, onProgress?: ProgressListener): Promise<Footprint> {
  const { device = "cpu", kvCacheTokens, kvCacheMemory = 0, overcommit } = options;
  const { precision = defaultPrecision(device) } = options;
  const checkpoint = await openCheckpoint(options.model, { weights: false, onProgress });
  const ofOther = (await speechFootprint(checkpoint, options)) ?? (await embeddingFootprint(checkpoint, options));
  if (ofOther) return ofOther;
  const { hostWeightBytes, bytesPerToken, disk } = await sizeModel(checkpoint, options);
  const cacheBytes = kvCacheTokens === undefined ? kvCacheMemory : kvCacheTokens * bytesPerToken;
  return {
    name: `${checkpoint.name} in ${precision}`,
    weightBytes: hostWeightBytes,
    sharesWeights: true,
    // As a rule a GPU holds the cache too.
    cacheBytes: overcommit || device !== "cpu" ? 0 : cacheBytes,
    disk: [...(await missingWeights(checkpoint)), ...disk],
  };
}

async function load(options: ModelOptions, { listener, logger, onProgress }: LoadHooks): Promise<LoadedModel> {
  const { threads, maxThreads, spin, device = "cpu" } = options;
  // A missing GPU is reported before gigabytes are downloaded for it.
  const { deviceSetup, sizes, prepare } = await PLANS[device](options);
  const needs = await footprint(options, onProgress);
  await requireFit([{ footprint: needs, count: 1 }]);
  // Where the runtime has no build, a download and a conversion would be in vain.
  if (needs.disk.some(({ bytes }) => bytes > 0)) await loadRuntime();
  const warn = (message: string): void => logger.warn({}, message);
  const checkpoint = await fetchCheckpoint(options.model, onProgress);
  const takesAdapters = device === "cpu" && wantsAdapters(options);
  const prepared = await prepare(checkpoint, { onProgress, warn, contextLength: options.contextLength });
  const model = takesAdapters ? { ...prepared, takesAdapters } : prepared;
  const { spec, architecture, fingerprint } = model;
  // The products of other precisions and devices, and the sums over experts, round differently with the size of the batch.
  const isExact = storedPrecision(options.precision) === "q8" && device === "cpu" && !hasExperts(spec);
  if (isExact) disableFlashAttention();
  else if (options.exactTurns) warn("--exact-turns has no effect: only q8 on the CPU, without experts, is exact");
  const obstacle = whyNotSpeculate(device, spec);
  if (obstacle && (options.speculate || options.draftModel))
    warn(`--speculate and --draft-model have no effect: ${obstacle}`);
  const { contextLength, hiddenSize: embeddingSize } = architecture;
  if ((options.contextLength ?? 0) > contextLength) {
    throw invalid("--context-length", `must be at most the model's ${contextLength}`, options.contextLength);
  }
  const modelText = await readModelText(checkpoint.directory);
  const facts = { ...sizes, checkpoint, modelText, contextLength, fingerprint, features: ONNX_FEATURES };
  const { card, cache, limits } = await planBuiltIn(facts, options, logger);

  const { text, textFiles } = modelText;
  const vocabSize = Math.min(text.vocabSize, architecture.vocabSize);
  const draft = obstacle ? undefined : await prepareDraft(options, modelText, vocabSize, { onProgress, warn });
  const { maxSequences } = limits;
  const engine = await startOnnxEngine(
    { model, draft, deviceSetup, cache, threads, maxThreads, spin, maxSequences, sampledVocabSize: vocabSize, warn },
    limits,
    listener,
    new GrammarCompiler(() => packVocabulary(vocabSize, (id) => text.tokenBytes(id), card.stopTokenIds)),
  );
  const blockBytes = blockBytesOf(sequenceShapeOf(spec), cache.blockSize);
  if (takesAdapters) Object.assign(engine, { adapterLoader: adapterLoaderOf(spec) });
  return { engine, card, blockBytes, vocabSize, embeddingSize, textFiles, reportsCache: true, isExact };
}

function adapterLoaderOf(spec: DecoderSpec): AdapterLoader {
  return {
    async load(directory, maxBytes) {
      const weights = await packAdapter(spec, await listModules(directory), maxBytes);
      return { digest: weights.digest, weights };
    },
  };
}
