import { askedFor, type NeutralValues } from "../parameters.js";

/**
 * What changes the answer or the response on another server, and has no effect here. Chat front ends send many of these
 * with every request, so the response names them instead of refusing.
 */
const IGNORED: NeutralValues = {
  verbosity: ['"medium"'],
  // llama-server
  typical_p: ["1"],
  tfs_z: ["1"],
  top_n_sigma: ["-1", "0"],
  dynatemp_range: ["0"],
  xtc_probability: ["0"],
  dry_multiplier: ["0"],
  mirostat: ["0"],
  adaptive_target: ["-1"],
  min_keep: ["0", "1"],
  samplers: [],
  n_indent: ["0"],
  n_probs: ["0"],
  post_sampling_probs: ["false"],
  t_max_predict_ms: ["-1", "0"],
  lora: ["[]"],
  reasoning_format: ['"auto"', '"deepseek"'],
  thinking_budget_tokens: ["-1"],
  // vLLM
  thinking_token_budget: ["-1"],
  repetition_detection: [],
  logprob_token_ids: [],
  return_prompt_text: ["false"],
  watermarking: ["false"],
  media_io_kwargs: ["{}"],
  vllm_xargs: ["{}"],
  "stream_options.continuous_usage_stats": ["false"],
  // Ollama's own API takes these. Its OpenAI routes pass over them too.
  options: ["{}"],
  format: ['""'],
  // Dynamo
  "nvext.use_raw_prompt": ["false"],
  "nvext.token_data": [],
  "nvext.max_thinking_tokens": [],
  "nvext.guided_grammar": [],
  "nvext.annotations": ["[]"],
  "nvext.extra_fields": ["[]"],
  // OpenRouter and Anthropic
  top_a: ["0"],
  "reasoning.max_tokens": [],
  "thinking.budget_tokens": [],
};

export function ignoredIn(body: unknown): string[] {
  return askedFor(body, IGNORED);
}
