import { create } from "@bufbuild/protobuf";
import { formatFieldsOf } from "../answer/formats/table.js";
import { Feature, type ModelCard, ModelCardSchema, ModelInput, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { type GenerationConfig, readGenerationConfig } from "../model/generation-config.js";
import { TextModel } from "../prompt/text-model.js";
import { hasFeature } from "../request/features.js";
import type { Logger } from "../telemetry/logger.js";
import { digestOf, readTextFiles, type TextFiles } from "../tokenizer/text-files.js";
import { parseSamplingDefaults } from "./sampling-defaults.js";

/** What a checkpoint has beside its weights. */
export interface ModelText {
  textFiles: TextFiles;
  text: TextModel;
  generation: GenerationConfig;
  tokenizerDigest: string;
  /** For an outside engine: whether the checkpoint has a vision encoder. */
  hasVision?: boolean;
}

export interface CardOptions {
  engine: string;
  servedModelName?: string | undefined;
  /** In place of what the chat template suggests. */
  toolFormat?: string | undefined;
  /** NAME=NUMBER pairs, in place of the checkpoint's own defaults. */
  samplingDefault?: string | undefined;
  /** The card's interchange group. */
  interchangeable?: string | undefined;
}

export async function readModelText(directory: string): Promise<ModelText> {
  const textFiles = await readTextFiles(directory);
  const text = TextModel.load(textFiles);
  return { textFiles, text, generation: await readGenerationConfig(directory), tokenizerDigest: digestOf(textFiles) };
}

/** The card of a model on an engine, which `own` describes. Warns of the model's defaults that will not be applied. */
export function cardOf(
  { text, generation, tokenizerDigest }: ModelText,
  own: Pick<ModelCard, "name" | "contextLength" | "blockSize" | "features" | "limits" | "capacity" | "fingerprint">,
  options: CardOptions,
  logger: Logger,
): ModelCard {
  const sampling = { ...generation.sampling, ...parseSamplingDefaults(options.samplingDefault) };
  // A gateway would ask for it in every request, and each would be refused.
  const dropsPenalty = !hasFeature(own, Feature.REPETITION_PENALTY) && (sampling.repetitionPenalty ?? 1) !== 1;
  for (const name of [...generation.ignored, ...(dropsPenalty ? ["repetition_penalty"] : [])])
    logger.warn({}, `the model's default ${name} is not applied`);
  return create(ModelCardSchema, {
    ...own,
    name: options.servedModelName ?? own.name,
    input: ModelInput.TOKENS,
    kinds: text.hasChatTemplate ? [ModelKind.CHAT, ModelKind.COMPLETIONS] : [ModelKind.COMPLETIONS],
    stopTokenIds: [
      ...new Set([...generation.stopTokenIds, ...(text.eosTokenId === undefined ? [] : [text.eosTokenId])]),
    ],
    samplingDefaults: { ...sampling, ...(dropsPenalty && { repetitionPenalty: undefined }) },
    ...formatFieldsOf(options.toolFormat),
    interchangeGroup: options.interchangeable,
    tokenizer: { source: { case: "workerDigest", value: tokenizerDigest } },
    engine: options.engine,
  });
}
