import { gemma2 } from "./gemma2.js";
import { gemma3 } from "./gemma3.js";
import { gemma4, gemma4Unified } from "./gemma4.js";
import { gptOss } from "./gpt-oss.js";
import { granite } from "./granite.js";
import { graniteMoe } from "./granite-moe.js";
import { llama } from "./llama.js";
import { ministral3 } from "./ministral3.js";
import { ministral, mistral } from "./mistral.js";
import { mixtral } from "./mixtral.js";
import type { Family } from "./parts.js";
import { phi3 } from "./phi3.js";
import { qwen2 } from "./qwen2.js";
import { qwen3_5 } from "./qwen3.5.js";
import { qwen3_5Moe } from "./qwen3.5-moe.js";
import { qwen3 } from "./qwen3.js";
import { qwen3Moe } from "./qwen3-moe.js";
import { smollm3 } from "./smollm3.js";

/** The language models that the built-in engine runs, by the `model_type` of their `config.json`. */
export const FAMILIES: Record<string, Family> = {
  llama,
  qwen2,
  qwen3,
  qwen3_moe: qwen3Moe,
  qwen3_5_text: qwen3_5,
  qwen3_5_moe_text: qwen3_5Moe,
  mistral,
  ministral,
  ministral3,
  mixtral,
  phi3,
  smollm3,
  granite,
  granitemoe: graniteMoe,
  gemma2,
  gemma3_text: gemma3,
  gemma4_text: gemma4,
  gemma4_unified_text: gemma4Unified,
  gpt_oss: gptOss,
};
