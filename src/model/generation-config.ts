import { existsSync } from "node:fs";
import { join } from "node:path";
import { isJsonObject } from "../common/json.js";
import { readJsonObject } from "./config-fields.js";

/** What a checkpoint says about generating, apart from its architecture. */
export interface GenerationConfig {
  /** Every end token that either config file names. */
  stopTokenIds: number[];
  sampling: { temperature?: number; topK?: number; topP?: number; minP?: number; repetitionPenalty?: number };
  contextLength: number | undefined;
  /** Defaults that the checkpoint asks for and Stator does not apply. */
  ignored: string[];
}

/** Each with the value at which it does nothing. */
const UNSUPPORTED_DEFAULTS = { no_repeat_ngram_size: 0, typical_p: 1, num_beams: 1 };

export async function readGenerationConfig(directory: string): Promise<GenerationConfig> {
  const config = await readJsonObject(join(directory, "config.json"));
  // A multimodal checkpoint nests its language model.
  const model = isJsonObject(config.text_config) ? config.text_config : config;
  const path = join(directory, "generation_config.json");
  const generation = existsSync(path) ? await readJsonObject(path) : {};
  const endTokens = [generation.eos_token_id, model.eos_token_id, config.eos_token_id].flat();
  return {
    stopTokenIds: [...new Set(endTokens.filter(isCount))],
    sampling: {
      temperature: asNumber(generation.temperature),
      // Some checkpoints write -1 for "all".
      topK: isCount(generation.top_k) ? generation.top_k : undefined,
      topP: asNumber(generation.top_p),
      minP: asNumber(generation.min_p),
      repetitionPenalty: asNumber(generation.repetition_penalty),
    },
    contextLength: asNumber(model.max_position_embeddings),
    ignored: Object.entries(UNSUPPORTED_DEFAULTS)
      .filter(([name, neutral]) => (generation[name] ?? neutral) !== neutral)
      .map(([name]) => name),
  };
}

function isCount(value: unknown): value is number {
  return Number.isInteger(value) && (value as number) >= 0;
}

function asNumber(value: unknown): number | undefined {
  return typeof value === "number" ? value : undefined;
}
