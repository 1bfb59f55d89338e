import { beforeEach, describe, expect, it, vi } from "vitest";
import type { ConvertOptions } from "../../../src/engine/onnx/convert/convert.js";
import { prepareAudioModel } from "../../../src/multimodal/audio/audio-model.js";
import { scratchFolder } from "../../common/support/scratch-folder.js";
import { useScratchCache } from "../../engine/onnx/support/tiny-model.js";
import {
  TINY_AUDIO_CONFIGS,
  TINY_GENERATION_CONFIG,
  type TinyAudioOptions,
  writeTinyAudioCheckpoint,
} from "./support/tiny-audio-checkpoint.js";

async function prepareWhisper(options: TinyAudioOptions = {}, precision: ConvertOptions["precision"] = "f32") {
  return prepareAudioModel(await writeTinyAudioCheckpoint(scratchFolder(), "whisper", options), { precision });
}

function withConfig(changes: object): TinyAudioOptions {
  return { files: { "config.json": { ...TINY_AUDIO_CONFIGS.whisper, ...changes } } };
}

function withGeneration(changes: object): TinyAudioOptions {
  return { files: { "generation_config.json": { ...TINY_GENERATION_CONFIG, ...changes } } };
}

describe("prepareAudioModel", () => {
  beforeEach(() => void useScratchCache());

  it("converts a checkpoint once", async () => {
    const checkpoint = await writeTinyAudioCheckpoint(scratchFolder(), "qwen2-audio");
    const onProgress = vi.fn();
    const first = await prepareAudioModel(checkpoint, { precision: "q8", onProgress });
    expect(onProgress).toHaveBeenCalled();
    onProgress.mockClear();
    expect(await prepareAudioModel(checkpoint, { precision: "q4", onProgress })).toEqual(first);
    expect(onProgress).not.toHaveBeenCalled();
  });

  it("fingerprints the weights, the precision and the rules, and not the path", async () => {
    const nudge = (name: string): TinyAudioOptions => ({
      edit: (tensors) => tensors.set(name, { ...tensors.get(name)!, values: new Float32Array(64) }),
    });
    const models = [
      await prepareWhisper(),
      await prepareWhisper({}, "q8"),
      await prepareWhisper(nudge("model.encoder.conv1.bias")),
      await prepareWhisper(nudge("model.decoder.layer_norm.bias")),
      await prepareWhisper(withGeneration({ suppress_tokens: [3] })),
    ];
    expect(new Set(models.map(({ fingerprint }) => fingerprint)).size).toBe(models.length);
    expect((await prepareWhisper()).fingerprint).toBe(models[0]!.fingerprint);
  });

  it("reads the prompt of an English-only checkpoint", async () => {
    const model = await prepareWhisper(withGeneration({ is_multilingual: false }));
    expect(model).toMatchObject({ rules: { languages: {}, task: [TINY_GENERATION_CONFIG.no_timestamps_token_id] } });
  });

  it.each<[string, TinyAudioOptions]>([
    ['architectures "Wav2Vec2ForCTC" is not supported', withConfig({ architectures: ["Wav2Vec2ForCTC"] })],
    ['activation_function "relu" is not supported', withConfig({ activation_function: "relu" })],
    ["encoder_attention_heads must divide the d_model of 64, got 5", withConfig({ encoder_attention_heads: 5 })],
    ["tensor proj_out.weight is missing", withConfig({ tie_word_embeddings: false })],
    ["has no place in the model", withConfig({ decoder_layers: 1 })],
    ["sampling_rate 8000 is not supported", { files: { "preprocessor_config.json": { sampling_rate: 8000 } } }],
    ["feature_size 128 is not supported", { files: { "preprocessor_config.json": { feature_size: 128 } } }],
    ["suppress_tokens[0] must be at most 99, got 100", withGeneration({ suppress_tokens: [100] })],
  ])("refuses with: %s", async (message, options) => {
    await expect(prepareWhisper(options)).rejects.toThrow(message);
  });
});
