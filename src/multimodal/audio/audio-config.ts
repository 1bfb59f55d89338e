import { existsSync } from "node:fs";
import { join } from "node:path";
import { invalid } from "../../common/stator-error.js";
import { type Config, MAX_LAYERS, parseConfigFile } from "../../model/config-fields.js";
import { completeTextConfig, MULTIMODAL_FAMILIES } from "../../model/multimodal-family.js";
import { FRAME_SAMPLES, HOP_SAMPLES, SAMPLE_RATE, WINDOW_SECONDS } from "./log-mel.js";
import { WINDOW_POSITIONS } from "./window-lengths.js";

export interface StackShape {
  layers: number;
  width: number;
  heads: number;
  innerWidth: number;
}

export interface EncoderShape extends StackShape {
  melBins: number;
}

export interface DecoderShape extends StackShape {
  vocabSize: number;
  contextLength: number;
  tiedEmbeddings: boolean;
}

/** Every value of `config.json` that changes what an audio model computes, with defaults filled in. */
export type AudioConfig =
  | { family: "whisper"; encoder: EncoderShape; decoder: DecoderShape }
  | { family: "qwen2_audio"; encoder: EncoderShape; embeddingSize: number };

const FEATURES_FILE = "preprocessor_config.json";
const AUDIO_FAMILIES = {
  whisper: { className: "WhisperForConditionalGeneration" },
  qwen2_audio: MULTIMODAL_FAMILIES.qwen2_audio,
};
const MAX_MEL_BINS = 256;
const MAX_CONTEXT_LENGTH = 4096;

/** The defaults of each family's config class in `transformers`. */
const WHISPER_DEFAULTS = {
  num_mel_bins: 80,
  d_model: 384,
  encoder_layers: 4,
  encoder_attention_heads: 6,
  encoder_ffn_dim: 1536,
  decoder_layers: 4,
  decoder_attention_heads: 6,
  decoder_ffn_dim: 1536,
  vocab_size: 51_865,
  max_target_positions: 448,
};
const QWEN2_AUDIO_DEFAULTS = {
  num_mel_bins: 128,
  d_model: 1280,
  encoder_layers: 32,
  encoder_attention_heads: 20,
  encoder_ffn_dim: 5120,
};

/** Options that change the computation, each with the one value that we implement. */
const NEUTRAL_ENCODER = {
  activation_function: "gelu",
  scale_embedding: false,
  max_source_positions: WINDOW_POSITIONS,
};
const NEUTRAL_FEATURES = {
  feature_extractor_type: "WhisperFeatureExtractor",
  sampling_rate: SAMPLE_RATE,
  chunk_length: WINDOW_SECONDS,
  n_fft: FRAME_SAMPLES,
  hop_length: HOP_SAMPLES,
  padding_side: "right",
  padding_value: 0,
  dither: 0,
};

/** Refuses, by name, whatever would make our features or graphs compute something else. */
export async function readAudioConfig(directory: string): Promise<AudioConfig> {
  const config = await parseConfigFile(directory, "config.json", parseAudioConfig);
  if (existsSync(join(directory, FEATURES_FILE))) {
    await parseConfigFile(directory, FEATURES_FILE, (features) =>
      features.requireNeutral({ ...NEUTRAL_FEATURES, feature_size: config.encoder.melBins }),
    );
  }
  return config;
}

/** Undefined for a checkpoint that is not Whisper. */
export async function readWhisperConfig(
  directory: string,
): Promise<Extract<AudioConfig, { family: "whisper" }> | undefined> {
  const family = await parseConfigFile(directory, "config.json", (config) => config.identify(AUDIO_FAMILIES));
  const config = family === "whisper" ? await readAudioConfig(directory) : undefined;
  return config?.family === "whisper" ? config : undefined;
}

function parseAudioConfig(config: Config): AudioConfig {
  config.requireNeutral({ quantization_config: null });
  const family = config.identify(AUDIO_FAMILIES);
  if (family === undefined) {
    const known = Object.values(AUDIO_FAMILIES).map(({ className }) => className);
    throw config.unknownModel(`the supported ones for audio are ${known.join(", ")}`);
  }
  if (family === "qwen2_audio") {
    return {
      family: "qwen2_audio",
      encoder: config.section("audio_config", (audio) => parseEncoder(audio.withDefaults(QWEN2_AUDIO_DEFAULTS))),
      embeddingSize: config.section("text_config", (text) =>
        completeTextConfig("qwen2_audio", config, text).size("hidden_size"),
      ),
    };
  }
  const whisper = config.withDefaults(WHISPER_DEFAULTS);
  return { family: "whisper", encoder: parseEncoder(whisper), decoder: parseDecoder(whisper) };
}

function parseEncoder(config: Config): EncoderShape {
  config.requireNeutral(NEUTRAL_ENCODER);
  return { ...parseStack(config, "encoder"), melBins: config.size("num_mel_bins", undefined, MAX_MEL_BINS) };
}

function parseDecoder(config: Config): DecoderShape {
  return {
    ...parseStack(config, "decoder"),
    vocabSize: config.size("vocab_size"),
    contextLength: config.size("max_target_positions", undefined, MAX_CONTEXT_LENGTH),
    tiedEmbeddings: config.flag("tie_word_embeddings", true),
  };
}

function parseStack(config: Config, stack: "encoder" | "decoder"): StackShape {
  const width = config.size("d_model");
  const heads = config.size(`${stack}_attention_heads`);
  if (width % heads !== 0) throw invalid(`${stack}_attention_heads`, `must divide the d_model of ${width}`, heads);
  const layers = config.size(`${stack}_layers`, undefined, MAX_LAYERS);
  return { layers, width, heads, innerWidth: config.size(`${stack}_ffn_dim`) };
}
