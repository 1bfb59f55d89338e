import { requireDisk } from "../common/capacity.js";
import type { ProgressListener } from "../common/progress.js";
import { Code, StatorError } from "../common/stator-error.js";
import { convertEmbedder } from "../embedding/load-embedder.js";
import { convertCheckpoint, storedPrecision } from "../engine/onnx/convert/convert.js";
import { prepack } from "../engine/onnx/cpu/prepacked.js";
import { prepareCudaModel } from "../engine/onnx/cuda/cuda-model.js";
import { defaultPrecision } from "../engine/onnx/devices.js";
import { mediaKindsOf } from "../model/architecture.js";
import { openCheckpoint } from "../model/checkpoint.js";
import { parseGgufReference } from "../model/gguf-reference.js";
import { prepareAudioModel } from "../multimodal/audio/audio-model.js";
import { prepareVisionModel } from "../multimodal/vision/vision-model.js";
import { readTextFiles } from "../tokenizer/text-files.js";
import type { ModelOptions } from "../worker/engines/definition.js";
import { ONNX } from "../worker/engines/onnx.js";
import { kindOf } from "../worker/engines/onnx-embedding.js";
import { speechFootprint } from "../worker/engines/onnx-speech.js";

export type PullOptions = Pick<ModelOptions, "model" | "task" | "precision" | "device" | "contextLength">;

/**
 * Downloads and converts what the built-in engine's worker, and an encoder, would with these options. Gives the model's
 * name and precision. It checks neither memory nor a GPU, since an image is often built on another machine than runs it.
 */
export async function pullModel(
  options: PullOptions,
  hooks: { onProgress: ProgressListener; warn: (message: string) => void },
): Promise<string> {
  const { model, device = "cpu", contextLength } = options;
  const { onProgress } = hooks;
  if (parseGgufReference(model)) {
    throw new StatorError(Code.InvalidArgument, `${model} is a GGUF model, which llama-server downloads as it starts`);
  }
  // An unsupported model, or one that the disk cannot hold, is refused before gigabytes of it are downloaded.
  const { name, disk } = await ONNX.footprint!(options, onProgress);
  await requireDisk(disk);
  const configs = await openCheckpoint(model, { weights: false, onProgress });
  await readTextFiles(configs.directory);

  const checkpoint = await openCheckpoint(model, { weights: true, onProgress });
  const conversion = { ...hooks, precision: storedPrecision(options.precision) };
  if (await speechFootprint(checkpoint, options)) {
    await prepareAudioModel(checkpoint, conversion);
    return name;
  }
  const kind = await kindOf(checkpoint, options);
  if (kind) {
    await convertEmbedder(checkpoint, { ...conversion, kind });
    return name;
  }
  if (device === "cuda") {
    const { precision = defaultPrecision(device) } = options;
    await prepareCudaModel(checkpoint, { ...hooks, precision, contextLength });
  } else {
    const converted = await convertCheckpoint(checkpoint, { ...conversion, contextLength });
    if (device === "cpu") await prepack(converted, hooks.warn);
  }
  const media = await mediaKindsOf(checkpoint.directory);
  if (media.includes("image")) await prepareVisionModel(checkpoint, conversion);
  if (media.includes("audio")) await prepareAudioModel(checkpoint, conversion);
  return name;
}
