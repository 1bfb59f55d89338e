import { readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Precision } from "../../../../src/engine/onnx/convert/convert.js";
import type { Checkpoint } from "../../../../src/model/checkpoint.js";
import type { ConfigValues } from "../../../../src/model/config-fields.js";
import { prepareVisionModel, type VisionModel } from "../../../../src/multimodal/vision/vision-model.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import { useScratchCache } from "../../../engine/onnx/support/tiny-model.js";
import { encodeSafetensors, type TestTensor } from "../../../support/safetensors-writer.js";
import { tinyWeights } from "../../../support/tiny-checkpoint.js";

export interface VisionCase {
  model: string;
  /** Every parameter, by its name in `transformers` 5. */
  shapes: Record<string, number[]>;
  pictures: { width: number; height: number; text: string; sums: number[]; samples: number[] }[];
  /** A prompt that holds the first picture, its embeddings, and the logits that follow it. */
  tokens: number[];
  embeddings: number[];
  logits: number[];
}

const readFixture = (name: string) =>
  JSON.parse(readFileSync(new URL(`../../../fixtures/vision/${name}`, import.meta.url), "utf8"));

export const VISION_REFERENCE: { pixelStride: number; embeddingStride: number; cases: VisionCase[] } =
  readFixture("expected.json");
const CONFIGS: {
  text: ConfigValues;
  vision: ConfigValues;
  models: Record<string, { config: ConfigValues; preprocessor: ConfigValues }>;
} = readFixture("tiny-configs.json");

export interface TinyVisionOptions {
  /** Each replaces values of its part of the config. The tensors do not follow suit. */
  config?: ConfigValues;
  vision?: ConfigValues;
  preprocessor?: ConfigValues;
  /** Whether files and tensors are named as in `transformers` 4. */
  legacy?: boolean;
  /** Changes the tensors before they are written. */
  edit?: (tensors: Map<string, TestTensor>) => void;
}

/** Writes a model of `tiny-configs.json`, and points conversions at an empty cache. It has no tokenizer. */
export async function writeTinyVision(model: string, options: TinyVisionOptions = {}): Promise<Checkpoint> {
  useScratchCache();
  const own = CONFIGS.models[model]!;
  const config = {
    ...own.config,
    text_config: { ...CONFIGS.text, ...(own.config.text_config as ConfigValues) },
    vision_config: { ...CONFIGS.vision, ...(own.config.vision_config as ConfigValues), ...options.vision },
    ...options.config,
  };
  const preprocessor = { ...own.preprocessor, ...options.preprocessor };
  const tensors = new Map<string, TestTensor>();
  for (const [name, shape] of Object.entries(VISION_REFERENCE.cases.find((each) => each.model === model)!.shapes)) {
    const values = tinyWeights(
      name.replace(/norm(\d)/, "$1norm"),
      shape.reduce((product, size) => product * size),
      0,
    );
    tensors.set(options.legacy && model.startsWith("llava") ? legacyLlavaName(name) : name, {
      dtype: "BF16",
      shape,
      values,
    });
  }
  options.edit?.(tensors);

  const directory = scratchFolder();
  await writeFile(join(directory, "config.json"), JSON.stringify(config));
  await writeFile(join(directory, "model.safetensors"), encodeSafetensors(tensors));
  if (options.legacy) await writeFile(join(directory, "preprocessor_config.json"), JSON.stringify(preprocessor));
  await writeFile(
    join(directory, "processor_config.json"),
    JSON.stringify(options.legacy ? {} : { image_processor: preprocessor }),
  );
  return { name: model, directory, revision: undefined };
}

export async function prepareTinyVision(
  model: string,
  options: TinyVisionOptions = {},
  precision: Precision = "f32",
): Promise<VisionModel> {
  return prepareVisionModel(await writeTinyVision(model, options), { precision });
}

function legacyLlavaName(name: string): string {
  return name
    .replace(/^model\.language_model\./, "language_model.model.")
    .replace(/^lm_head\./, "language_model.lm_head.")
    .replace(/^model\.vision_tower\.(vision_model\.)?/, "vision_tower.vision_model.")
    .replace(/^model\./, "");
}
