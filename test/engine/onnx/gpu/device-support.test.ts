import { expect, test } from "vitest";
import { checkDeviceSupport } from "../../../../src/engine/onnx/gpu/device-support.js";
import { openRunner } from "../../../../src/engine/onnx/open-runner.js";
import { readDecoderSpec } from "../../../../src/model/architecture.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import { writeFamilyCheckpoint } from "../../../support/family-checkpoint.js";
import { convertTiny } from "../support/tiny-model.js";

test.each([
  ["qwen3.5", "cuda", "f32", "--device cuda does not support layers.0.linearAttention of this qwen3_5_text model"],
  [
    "gemma4-shared-kv",
    "cuda",
    "f32",
    "--device cuda does not support layers.0.attention.normalizesValues of this gemma4_text",
  ],
  ["gemma2", "webgpu", "q8", "--device webgpu does not support layers.0.attention.scoreCap of this gemma2 model"],
  ["ministral3", "webgpu", "q8", "--device webgpu does not support layers.0.attention.queryGrowth of this ministral3"],
  ["mixtral", "cuda", "q8", '--precision must be f16 or bf16 for a model with experts on cuda, got "q8"'],
  ["gpt-oss", "webgpu", "q4", '--precision must be q8 or f16 for a model with experts on webgpu, got "q4"'],
])("%s is refused on %s in %s", async (name, device, precision, message) => {
  const spec = await readDecoderSpec((await writeFamilyCheckpoint(scratchFolder(), name)).directory);
  expect(() => checkDeviceSupport(spec, device, precision)).toThrow(message);
});

test("a field that no GPU knows yet is refused by name", async () => {
  const model = await convertTiny({});
  Object.assign(model.spec.layers[1].mlp, { anythingNew: 4 });
  const message = "--device webgpu does not support layers.1.mlp.anythingNew of this llama model";
  await expect(openRunner({ model, deviceSetup: { device: "webgpu", cacheOnGpu: true } })).rejects.toThrow(message);
});
