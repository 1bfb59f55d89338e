import { expect, test } from "vitest";
import { convertCheckpoint } from "../../../src/engine/onnx/convert/convert.js";
import { prepareVisionModel } from "../../../src/multimodal/vision/vision-model.js";
import { scratchFolder } from "../../common/support/scratch-folder.js";
import { writeTinyCheckpoint } from "../../support/tiny-checkpoint.js";
import { prepareTinyVision, type TinyVisionOptions, writeTinyVision } from "./support/tiny-vision.js";

const PROJECTION = "model.multi_modal_projector.linear_1.weight";

test("the fingerprint follows the encoder's weights, precision and preprocessing, and nothing else", async () => {
  const fingerprintOf = async (options: TinyVisionOptions, precision?: "q8"): Promise<string> =>
    (await prepareTinyVision("llava-clip", options, precision)).fingerprint;
  const zero = (name: string): TinyVisionOptions => ({ edit: (tensors) => tensors.get(name)!.values.fill(0) });
  const original = await fingerprintOf({});
  expect(await fingerprintOf({ legacy: true })).toBe(original);
  expect(await fingerprintOf(zero("lm_head.weight"))).toBe(original);
  expect(await fingerprintOf(zero(PROJECTION))).not.toBe(original);
  expect(await fingerprintOf({ preprocessor: { image_mean: 0.5 } })).not.toBe(original);
  expect(await fingerprintOf({}, "q8")).not.toBe(original);
});

test("the encoder and the language model of one checkpoint stay cached side by side", async () => {
  const checkpoint = await writeTinyVision("idefics3");
  const convertBoth = async (): Promise<number> => {
    let reports = 0;
    const options = { precision: "f32", onProgress: () => reports++ } as const;
    await prepareVisionModel(checkpoint, options);
    await convertCheckpoint(checkpoint, options);
    return reports;
  };
  expect(await convertBoth()).toBeGreaterThan(0);
  expect(await convertBoth()).toBe(0);
});

test.each<[string, TinyVisionOptions, string]>([
  ["idefics3", { vision: { hidden_act: "relu" } }, 'vision_config.hidden_act "relu" is not supported'],
  ["idefics3", { vision: { num_channels: 1 } }, "vision_config.num_channels 1 is not supported"],
  ["idefics3", { vision: { num_attention_heads: 5 } }, "must divide the hidden size of 32, got 5"],
  ["idefics3", { config: { scale_factor: 3 } }, "scale_factor must divide the 4 patches of a side, got 3"],
  ["idefics3", { preprocessor: { max_image_size: { longest_edge: 64 } } }, "max_image_size.longest_edge 64"],
  ["idefics3", { preprocessor: { resample: 0 } }, "image_processor.resample 0 is not supported"],
  ["idefics3", { preprocessor: { do_normalize: false } }, "do_normalize false is not supported"],
  ["idefics3", { preprocessor: { image_std: [1, 0, 1] } }, "image_std must not hold 0"],
  ["idefics3", { vision: { num_hidden_layers: 1 } }, "has no place in the model"],
  ["llava-clip", { vision: { model_type: "pixtral" } }, 'vision_config.model_type "pixtral" is not supported'],
  ["llava-clip", { config: { vision_feature_layer: -5 } }, "vision_feature_layer must be 1 to 4 integers from -4 to 3"],
  ["llava-clip", { config: { vision_feature_select_strategy: "cls" } }, 'vision_feature_select_strategy "cls"'],
  ["llava-clip", { preprocessor: { do_pad: true } }, "do_pad true is not supported"],
  ["llava-clip", { preprocessor: { crop_size: 16 } }, "crop_size 16 is not supported"],
  ["llava-clip", { preprocessor: { size: 16 } }, "size 16 is not supported"],
  ["llava-clip", { vision: { intermediate_size: 64 } }, "fc1.weight must have shape [64,32], got [48,32]"],
  ["llava-clip", { edit: (tensors) => tensors.delete(PROJECTION) }, "linear_1.weight is missing"],
])("refuses %s with %j", async (model, options, message) => {
  const refusal = { name: "StatorError", message: expect.stringContaining(message) };
  await expect(prepareTinyVision(model, options)).rejects.toMatchObject(refusal);
});

test("refuses a text model", async () => {
  const checkpoint = await writeTinyCheckpoint(scratchFolder());
  await expect(prepareVisionModel(checkpoint, { precision: "f32" })).rejects.toThrow(
    "only Idefics3, SmolVLM and LLaVA",
  );
});
