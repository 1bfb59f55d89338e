import type { ProgressListener } from "../common/progress.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import type { Precision } from "../engine/onnx/convert/convert.js";
import { mediaKindsOf } from "../model/architecture.js";
import { openCheckpoint } from "../model/checkpoint.js";
import { createAudioFrontEnd } from "./audio/audio-front-end.js";
import { type AudioModel, prepareAudioModel } from "./audio/audio-model.js";
import type { MediaFrontEnd } from "./media.js";
import { createVisionFrontEnd } from "./vision/vision-front-end.js";
import { prepareVisionModel, type VisionModel } from "./vision/vision-model.js";

export interface MediaModelOptions {
  model: string;
  /** A Whisper checkpoint, to transcribe for a model that cannot hear. */
  audioModel?: string | undefined;
  precision: Precision;
  imageEdge?: number | undefined;
  videoFrames: number;
  onProgress?: ProgressListener | undefined;
  warn?: (message: string) => void;
}

/** Plain data, so that it can be posted to the thread that runs it. */
export type ConvertedMediaModel = { modality: "vision"; model: VisionModel } | { modality: "audio"; model: AudioModel };

export interface MediaModel {
  converted: ConvertedMediaModel;
  frontEnd: MediaFrontEnd;
  /** Of the weights and of every setting that changes a result. */
  fingerprint: string;
}

/** Downloads and converts the models that let a chat model take media. `name` is that chat model's. */
export async function prepareMediaModels(options: MediaModelOptions): Promise<{ name: string; models: MediaModel[] }> {
  const { onProgress, imageEdge, videoFrames } = options;
  const { name, directory } = await openCheckpoint(options.model, { weights: false, onProgress });
  const kinds = await mediaKindsOf(directory);
  const audioSource = kinds.includes("audio") ? options.model : options.audioModel;
  if (kinds.length === 0 && audioSource === undefined) {
    const message = `${quote(name)} takes only text: give a multimodal --model, or an --audio-model to transcribe for it`;
    throw new StatorError(Code.InvalidArgument, message);
  }
  if (kinds.includes("audio") && options.audioModel !== undefined) {
    throw new StatorError(Code.InvalidArgument, `${quote(name)} hears for itself: leave out --audio-model`);
  }

  const models: MediaModel[] = [];
  if (kinds.includes("image")) {
    const model = await prepareVisionModel(await openCheckpoint(options.model, { weights: true, onProgress }), options);
    const frontEnd = createVisionFrontEnd(model, { imageEdge, videoFrames });
    models.push({
      converted: { modality: "vision", model },
      frontEnd,
      fingerprint: `${model.fingerprint} ${imageEdge} ${videoFrames}`,
    });
  }
  if (audioSource !== undefined) {
    const model = await prepareAudioModel(await openCheckpoint(audioSource, { weights: true, onProgress }), options);
    models.push({
      converted: { modality: "audio", model },
      frontEnd: createAudioFrontEnd(model),
      fingerprint: model.fingerprint,
    });
  }
  return { name, models };
}
