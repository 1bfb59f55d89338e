import { startSimEngine } from "../../engine/sim/sim-engine.js";
import { openCheckpoint } from "../../model/checkpoint.js";
import { readModelText } from "../model-text.js";
import { planBuiltIn, shareOfCache } from "./built-in.js";
import type { EngineDefinition, LoadedModel, LoadHooks, ModelOptions } from "./definition.js";

/** Against `--kv-cache-memory`, a token counts as that of an 8B model in 16 bits, kept twice as on a CPU. */
const BYTES_PER_TOKEN = 2 * 128 * 1024;

export const SIM: EngineDefinition = { movesKv: true, load };

async function load(options: ModelOptions, { listener, logger, onProgress }: LoadHooks): Promise<LoadedModel> {
  const checkpoint = await openCheckpoint(options.model, { weights: false, onProgress });
  const modelText = await readModelText(checkpoint.directory);
  const { text, textFiles, generation, tokenizerDigest } = modelText;
  // Every feature works on logits, and this engine has none.
  const own = { features: [], fingerprint: `sim-${tokenizerDigest}`, contextLength: generation.contextLength };
  const sizes = { ...shareOfCache(Infinity, BYTES_PER_TOKEN, options), prefill: { prefillChunkTokens: 2048 } };
  const { card, cache, limits } = await planBuiltIn({ ...sizes, ...own, checkpoint, modelText }, options, logger);
  // Tokenizers keep their special and single-byte tokens at the two ends of the vocabulary.
  const tokenRange = { first: Math.floor(text.vocabSize / 4), end: Math.ceil(text.vocabSize / 2) };
  const engine = startSimEngine({ cache, tokenRange, speedup: options.simSpeedup }, limits, listener);
  return {
    engine,
    card,
    blockBytes: Int32Array.BYTES_PER_ELEMENT,
    vocabSize: text.vocabSize,
    embeddingSize: 0,
    textFiles,
    reportsCache: true,
  };
}
