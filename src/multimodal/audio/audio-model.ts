import { createHash } from "node:crypto";
import { type ConvertOptions, convertGraph, type GraphRecipe } from "../../engine/onnx/convert/convert-graph.js";
import { renameTensors, type Tensors } from "../../engine/onnx/convert/tensor-shapes.js";
import { atLeastQ8 } from "../../engine/onnx/convert/weighted-graph.js";
import type { Checkpoint } from "../../model/checkpoint.js";
import { readTextFiles, type TextFiles } from "../../tokenizer/text-files.js";
import { type DecoderShape, readAudioConfig } from "./audio-config.js";
import { buildAudioEncoderGraph } from "./audio-encoder-graph.js";
import { readTranscriptionRules, type TranscriptionRules } from "./transcription-rules.js";
import { buildWhisperDecoderGraph, HEAD, TOKEN_TABLE } from "./whisper-decoder-graph.js";

/** The decoder's keys and values of the sound are the same at every step, so the encoder's graph computes them. */
const SOUND_PROJECTION = /^decoder\.layers\.\d+\.encoder_attn\.[kv]_proj\./;
/** The tensors of what follows the encoder in each family. */
const AFTER_ENCODER = { whisper: /^(decoder\.|proj_out\.weight$)/, qwen2_audio: /^(language_model|lm_head)\./ };

interface AudioEncoder {
  /** Equal wherever the same sound gives the same result. */
  fingerprint: string;
  encoderPath: string;
  melBins: number;
}

/** Qwen2-Audio's encoder, whose rows go into its language model. */
export interface AudioEmbedder extends AudioEncoder {
  kind: "embedder";
  embeddingSize: number;
}

/** Whisper, whose words go into any model's prompt. */
export interface Transcriber extends AudioEncoder {
  kind: "transcriber";
  decoderPath: string;
  decoder: DecoderShape;
  rules: TranscriptionRules;
  textFiles: TextFiles;
}

/** Plain data, so that it can be posted to another thread. */
export type AudioModel = AudioEmbedder | Transcriber;

/** Turns a checkpoint's audio encoder, and Whisper's decoder, into ONNX graphs, unless the cache has them already. */
export async function prepareAudioModel(
  checkpoint: Checkpoint,
  { precision, onProgress, warn }: ConvertOptions,
): Promise<AudioModel> {
  // Four bits would save little beside the language model, and nothing later can correct an error made here.
  const options: ConvertOptions = { precision: atLeastQ8(precision), onProgress, warn };
  const config = await readAudioConfig(checkpoint.directory);
  const { melBins } = config.encoder;
  const encoderRecipe: GraphRecipe = {
    part: "audio",
    settings: config,
    build: (graph) => buildAudioEncoderGraph(graph, config),
    rename: withWhisperNames,
    mayIgnore: (name) => AFTER_ENCODER[config.family].test(name),
  };
  if (config.family === "qwen2_audio") {
    const { graphPath, fingerprint } = await convertGraph(checkpoint, encoderRecipe, options);
    return { kind: "embedder", fingerprint, encoderPath: graphPath, melBins, embeddingSize: config.embeddingSize };
  }

  const { decoder } = config;
  const decoderRecipe: GraphRecipe = {
    part: "transcript",
    settings: decoder,
    build: (graph) => buildWhisperDecoderGraph(graph, decoder),
    rename(stored) {
      const tensors = withWhisperNames(stored);
      const table = tensors.get(TOKEN_TABLE);
      return decoder.tiedEmbeddings && table && !tensors.has(HEAD) ? tensors.set(HEAD, table) : tensors;
    },
    mayIgnore: (name) => name.startsWith("encoder.") || SOUND_PROJECTION.test(name),
  };
  const rules = await readTranscriptionRules(checkpoint.directory, decoder.vocabSize);
  const textFiles = await readTextFiles(checkpoint.directory);
  const encoderGraph = await convertGraph(checkpoint, encoderRecipe, options);
  const decoderGraph = await convertGraph(checkpoint, decoderRecipe, options);
  const hash = createHash("sha256").update(JSON.stringify([encoderGraph.fingerprint, decoderGraph.fingerprint, rules]));
  for (const bytes of textFiles.values()) hash.update(bytes);
  return {
    kind: "transcriber",
    fingerprint: hash.digest("hex").slice(0, 32),
    encoderPath: encoderGraph.graphPath,
    melBins,
    decoderPath: decoderGraph.graphPath,
    decoder,
    rules,
    textFiles,
  };
}

function withWhisperNames(stored: Tensors): Tensors {
  return renameTensors(stored, (name) => name.replace(/^model\./, "").replace(/^audio_tower\./, "encoder."));
}
