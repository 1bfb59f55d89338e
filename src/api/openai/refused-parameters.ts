import type { NeutralValues } from "../parameters.js";

const OPENAI: NeutralValues = {
  suffix: ['""'],
  modalities: ['["text"]'],
  audio: [],
  web_search_options: [],
  moderation: [],
};

/** What vLLM and llama.cpp add. To ignore one would be to give another answer than the client expects. */
const OTHER_SERVERS: NeutralValues = {
  guided_grammar: [],
  guided_whitespace_pattern: [],
  structural_tag: [],
  "structured_outputs.grammar": [],
  "structured_outputs.structural_tag": [],
  "structured_outputs.whitespace_pattern": [],
  "structured_outputs.disable_any_whitespace": ["false"],
  "structured_outputs.disable_additional_properties": ["false"],
  grammar: ['""'],
  bad_words: ["[]"],
  allowed_token_ids: [],
  logits_processors: ["[]"],
  use_beam_search: ["false"],
  prompt_logprobs: [],
  prompt_embeds: [],
  truncate_prompt_tokens: [],
  skip_special_tokens: ["true"],
  return_token_ids: ["false"],
  return_tokens_as_token_ids: ["false"],
  chat_template: [],
  mm_processor_kwargs: ["{}"],
};

export const REFUSED_IN_CHAT: NeutralValues = {
  ...OPENAI,
  ...OTHER_SERVERS,
  echo: ["false"],
  add_special_tokens: ["false"],
};

export const REFUSED_IN_COMPLETIONS: NeutralValues = {
  ...OPENAI,
  ...OTHER_SERVERS,
  top_logprobs: ["0"],
  documents: ["[]"],
  functions: ["[]"],
  function_call: ['"none"', '"auto"'],
  tools: ["[]"],
  tool_choice: ['"none"', '"auto"'],
  chat_template_kwargs: ["{}"],
  reasoning_effort: [],
  add_generation_prompt: ["true"],
  continue_final_message: ["false"],
};
