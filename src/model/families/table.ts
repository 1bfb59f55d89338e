import { llama } from "./llama.js";
import type { Family } from "./parts.js";
import { qwen2 } from "./qwen2.js";
import { qwen3 } from "./qwen3.js";

/** The language models that the built-in engine runs, by the `model_type` of their `config.json`. */
export const FAMILIES: Record<string, Family> = {
  llama,
  qwen2,
  qwen3,
};
