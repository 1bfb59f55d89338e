// The built-in engine, for Whisper checkpoints.

import { create } from "@bufbuild/protobuf";
import { storedPrecision } from "../../engine/onnx/convert/convert.js";
import { ModelCardSchema, ModelInput, ModelKind } from "../../gen/stator/v1/model_card_pb.js";
import { type Checkpoint, missingWeights, openCheckpoint } from "../../model/checkpoint.js";
import { readWhisperConfig, type StackShape } from "../../multimodal/audio/audio-config.js";
import { prepareAudioModel, type Transcriber } from "../../multimodal/audio/audio-model.js";
import { startThreadedRunner } from "../../multimodal/threaded-runner.js";
import type { SpeechModel } from "../transcribe-worker.js";
import type { LoadHooks, ModelOptions, SizeOptions } from "./definition.js";
import { type Footprint, requireFit } from "./footprint.js";

/** Undefined for a model that does not transcribe. */
export async function speechFootprint(checkpoint: Checkpoint, options: SizeOptions): Promise<Footprint | undefined> {
  const precision = storedPrecision(options.precision);
  const { task = "auto", overcommit } = options;
  const config = task === "auto" ? await readWhisperConfig(checkpoint.directory) : undefined;
  if (!config) return undefined;
  const { encoder, decoder } = config;
  const weightsOf = ({ layers, width, innerWidth }: StackShape, attentions: number): number =>
    layers * width * (4 * attentions * width + 2 * innerWidth);
  const table = decoder.vocabSize * decoder.width;
  // The matrices have 8 bits unless they are in f32. The table of tokens is there once more, always in f32.
  const bytes = (weightsOf(encoder, 1) + weightsOf(decoder, 2) + table) * (precision === "f32" ? 4 : 1) + 4 * table;
  return {
    name: `${checkpoint.name} in ${precision}`,
    weightBytes: overcommit ? 0 : bytes,
    cacheBytes: 0,
    disk: await missingWeights(checkpoint),
  };
}

/** Undefined for a model that does not transcribe. */
export async function loadSpeech(
  options: ModelOptions,
  { logger, onProgress }: LoadHooks,
): Promise<SpeechModel | undefined> {
  const precision = storedPrecision(options.precision);
  const { threads, spin, device = "cpu" } = options;
  const footprint = await speechFootprint(await openCheckpoint(options.model, { weights: false, onProgress }), options);
  if (!footprint) return undefined;
  await requireFit([{ footprint, count: 1 }]);
  const warn = (message: string): void => logger.warn({}, message);
  if (device !== "cpu") warn(`--device ${device} has no effect: a model that transcribes runs on the CPU`);
  const checkpoint = await openCheckpoint(options.model, { weights: true, onProgress });
  const model = (await prepareAudioModel(checkpoint, { precision, onProgress, warn })) as Transcriber;
  const languages = Object.keys(model.rules.languages);
  const card = create(ModelCardSchema, {
    name: options.servedModelName ?? checkpoint.name,
    input: ModelInput.TEXT,
    kinds: [ModelKind.TRANSCRIPTION],
    fingerprint: model.fingerprint,
    interchangeGroup: options.interchangeable,
    engine: options.engine,
    languages: languages.length > 0 ? languages : ["en"],
  });
  return { card, runner: await startThreadedRunner({ modality: "audio", model, session: { threads, spin } }) };
}
