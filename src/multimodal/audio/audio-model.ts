import { createHash } from "node:crypto";
import { type ConvertOptions, convertGraph, type GraphRecipe } from "../../engine/onnx/convert/convert-graph.js";
import type { Checkpoint } from "../../model/checkpoint.js";
import { readTextFiles, type TextFiles } from "../../tokenizer/text-files.js";
import { type DecoderShape, readAudioConfig } from "./audio-config.js";
import { buildAudioEncoderGraph } from "./audio-encoder-graph.js";
import { selectDecoderTensors, selectEncoderTensors } from "./audio-tensors.js";
import { readTranscriptionRules, type TranscriptionRules } from "./transcription-rules.js";
import { buildWhisperDecoderGraph } from "./whisper-decoder-graph.js";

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

/** Turns what hears in a checkpoint into ONNX graphs, or finds that done already. */
export async function prepareAudioModel(
  checkpoint: Checkpoint,
  { precision, onProgress }: ConvertOptions,
): Promise<AudioModel> {
  // Four bits would save little beside the language model, and what is misheard here is lost for good.
  const bits = precision === "f32" ? 32 : 8;
  const options: ConvertOptions = { precision: bits === 32 ? "f32" : "q8", onProgress };
  const config = await readAudioConfig(checkpoint.directory);
  const { melBins } = config.encoder;
  const encoderRecipe: GraphRecipe = {
    part: "audio",
    settings: config,
    select: (stored) => selectEncoderTensors(stored, config),
    build: (weights) => buildAudioEncoderGraph(config, weights, bits),
  };
  if (config.family === "qwen2_audio") {
    const { graphPath, fingerprint } = await convertGraph(checkpoint, encoderRecipe, options);
    return { kind: "embedder", fingerprint, encoderPath: graphPath, melBins, embeddingSize: config.embeddingSize };
  }

  const { decoder } = config;
  const decoderRecipe: GraphRecipe = {
    part: "transcript",
    settings: decoder,
    select: (stored) => selectDecoderTensors(stored, decoder),
    build: (weights) => buildWhisperDecoderGraph(decoder, weights, bits),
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
