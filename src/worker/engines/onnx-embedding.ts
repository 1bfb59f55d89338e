// The built-in engine, for checkpoints that embed or rerank.

import { create } from "@bufbuild/protobuf";
import type { EmbeddingKind } from "../../embedding/embedder.js";
import { embeddingKindOf, loadEmbedder, sizeEmbedder } from "../../embedding/load-embedder.js";
import { storedPrecision } from "../../engine/onnx/convert/convert.js";
import { ModelCardSchema, ModelInput, ModelKind } from "../../gen/stator/v1/model_card_pb.js";
import { type Checkpoint, missingWeights, openCheckpoint } from "../../model/checkpoint.js";
import type { EmbeddingModel } from "../embed/embed-worker.js";
import type { LoadHooks, ModelOptions, SizeOptions } from "./definition.js";
import { type Footprint, requireFit } from "./footprint.js";

const FORCED_KINDS = { generate: undefined, embed: "embeddings", rerank: "rerank" } as const;
const CARD_KINDS = { embeddings: ModelKind.EMBEDDINGS, rerank: ModelKind.RERANK };

/** Undefined for a model that is to generate. */
export async function kindOf(
  checkpoint: Checkpoint,
  { task = "auto" }: SizeOptions,
): Promise<EmbeddingKind | undefined> {
  return task === "auto" ? embeddingKindOf(checkpoint) : FORCED_KINDS[task];
}

/** Undefined for a model that is to generate. */
export async function embeddingFootprint(checkpoint: Checkpoint, options: SizeOptions): Promise<Footprint | undefined> {
  const kind = await kindOf(checkpoint, options);
  if (!kind) return undefined;
  const precision = storedPrecision(options.precision);
  const { threads = 1, overcommit } = options;
  const { memoryBytes, disk } = await sizeEmbedder(checkpoint, { precision, threads, kind });
  return {
    name: `${checkpoint.name} in ${precision}`,
    weightBytes: overcommit ? 0 : memoryBytes,
    cacheBytes: 0,
    disk: [...(await missingWeights(checkpoint)), disk],
  };
}

/** Undefined for a model that is to generate. */
export async function loadEmbedding(
  options: ModelOptions,
  { logger, onProgress }: LoadHooks,
): Promise<EmbeddingModel | undefined> {
  const precision = storedPrecision(options.precision);
  const { model, threads, spin, device = "cpu" } = options;
  const configs = await openCheckpoint(model, { weights: false, onProgress });
  const footprint = await embeddingFootprint(configs, options);
  if (!footprint) return undefined;
  await requireFit([{ footprint, count: 1 }]);
  const warn = (message: string): void => logger.warn({}, message);
  // A mesh file may give one device to all of its models.
  if (device !== "cpu") warn(`--device ${device} has no effect: a model that embeds or reranks runs on the CPU`);
  const checkpoint = await openCheckpoint(model, { weights: true, onProgress });
  const kind = await kindOf(checkpoint, options);
  const embedder = await loadEmbedder(checkpoint, { precision, threads, spin, kind, onProgress, warn });
  const { facts } = embedder;
  const card = create(ModelCardSchema, {
    name: options.servedModelName ?? checkpoint.name,
    input: ModelInput.TEXT,
    kinds: [CARD_KINDS[facts.kind]],
    contextLength: Math.min(options.contextLength ?? facts.maxTokens, facts.maxTokens),
    fingerprint: facts.fingerprint,
    interchangeGroup: options.interchangeable,
    engine: options.engine,
    ...(facts.kind === "embeddings" && { dimensions: facts.dimensions, promptNames: [...facts.prompts.keys()] }),
  });
  return { embedder, card };
}
