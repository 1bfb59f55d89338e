import { quote, unsupported } from "../../common/stator-error.js";

/** Parameters that Stator cannot honour, each with the values that ask for nothing. Null always asks for nothing. */
export type Refusals = Record<string, string[]>;

const OPENAI: Refusals = {
  suffix: ['""'],
  functions: ["[]"],
  function_call: ['"none"', '"auto"'],
  modalities: ['["text"]'],
  audio: [],
  web_search_options: [],
  moderation: [],
  verbosity: ['"medium"'],
};

/** What vLLM and llama.cpp add. To ignore one would be to give another answer than the client expects. */
const OTHER_SERVERS: Refusals = {
  guided_json: [],
  guided_regex: [],
  guided_choice: [],
  guided_grammar: [],
  guided_whitespace_pattern: [],
  structural_tag: [],
  structured_outputs: ["{}"],
  grammar: ['""'],
  json_schema: [],
  bad_words: ["[]"],
  allowed_token_ids: [],
  logits_processors: ["[]"],
  use_beam_search: ["false"],
  length_penalty: ["1"],
  repeat_penalty: ["1"],
  prompt_logprobs: [],
  prompt_embeds: [],
  truncate_prompt_tokens: [],
  include_stop_str_in_output: ["false"],
  include_reasoning: ["true"],
  skip_special_tokens: ["true"],
  return_token_ids: ["false"],
  return_tokens_as_token_ids: ["false"],
  add_generation_prompt: ["true"],
  continue_final_message: ["false"],
  chat_template: [],
  documents: ["[]"],
  mm_processor_kwargs: ["{}"],
};

export const REFUSED_IN_CHAT: Refusals = {
  ...OPENAI,
  ...OTHER_SERVERS,
  echo: ["false"],
  add_special_tokens: ["false"],
};

export const REFUSED_IN_COMPLETIONS: Refusals = {
  ...OPENAI,
  ...OTHER_SERVERS,
  add_special_tokens: ["true"],
  top_logprobs: ["0"],
  tools: ["[]"],
  tool_choice: ['"none"', '"auto"'],
  chat_template_kwargs: ["{}"],
  reasoning_effort: [],
};

export function checkRefusals(body: unknown, refusals: Refusals): void {
  for (const name in refusals) {
    const value = (body as Record<string, unknown>)[name];
    if (value != null && !refusals[name]!.includes(quote(value))) throw unsupported(name, value);
  }
}
