const schema = {
  type: "object",
  properties: { city: { type: "string", maxLength: 4 }, days: { type: "array", items: { $ref: "#/$defs/day" } } },
  required: ["city"],
  $defs: { day: { type: "integer", minimum: 1, maximum: 7 } },
};
const sampling = { temperature: 0.7, top_p: 0.9, top_k: 5, min_p: 0.01, seed: 1 };
const penalties = { presence_penalty: 0.5, frequency_penalty: 0.5, repetition_penalty: 1.1, logit_bias: { 5: 2 } };
const limits = { max_tokens: 6, min_tokens: 2, stop: ["ab"], stop_token_ids: [9], cache_salt: "salt" };
const streamed = { stream: true, stream_options: { include_usage: true } };
const question = { role: "user", content: [{ type: "text", text: "Hi" }], name: "A" };
const call = { id: "1", type: "function", function: { name: "weather", arguments: '{"city":"Oslo"}' } };

export const CHAT_BODIES = [
  { model: "tiny", messages: [question], ...sampling, ...penalties, ...limits, n: 2, logprobs: true, top_logprobs: 2 },
  {
    messages: [
      { role: "developer", content: "Be brief" },
      question,
      { role: "assistant", content: null, reasoning_content: "Hm", tool_calls: [call] },
      { role: "tool", tool_call_id: "1", content: "Rain" },
    ],
    tools: [{ type: "function", function: { name: "weather", description: "Sky", parameters: schema, strict: true } }],
    tool_choice: { type: "function", function: { name: "weather" } },
    parallel_tool_calls: false,
    max_completion_tokens: 6,
    ...streamed,
  },
  {
    messages: [question],
    response_format: { type: "json_schema", json_schema: { name: "trip", schema, strict: true } },
    chat_template_kwargs: { enable_thinking: true },
    max_tokens: 6,
  },
];

export const COMPLETION_BODIES = [
  { model: "tiny", prompt: ["a", "bc"], ...sampling, ...penalties, ...limits, echo: true, logprobs: 1, ...streamed },
  { prompt: [[5, 6], [7]], n: 2, max_tokens: 3, ignore_eos: true, worker_id: "" },
];

const schemaText = JSON.stringify(schema);
const common = { model: "tiny", ...limits, sampling: { ...sampling, ...penalties }, timeout_ms: 60_000, logprobs: 2 };

/** `Start`s in protobuf's JSON form. */
export const STARTS = [
  { ...common, request_id: "a", text: "Hi", echo: true },
  {
    ...common,
    stop: [],
    tokens: { ids: [5, 6, 7], generated_count: 1 },
    constraint: { json_schema: schemaText, after_token_id: 7 },
  },
  {
    max_tokens: 6,
    tokens: { ids: [5, 6, 7], embeddings: [{ offset: 1, token_count: 1, hash: 1, data: "AAAA" }] },
  },
  {
    max_tokens: 6,
    tokens: { ids: [5, 6, 7] },
    constraint: {
      tagged: { trigger: "<a", tags: [{ begin: "<a>", json_schema: schemaText, end: "</a>" }], required: true },
    },
  },
  {
    max_tokens: 6,
    tokens: { ids: [5, 6, 7] },
    constraint: {
      tag_list: {
        begin: "[",
        tags: [
          { begin: "f(", json_schema: '{"properties": {"a": {"type": "string"}}}', end: ")", text_members: ["a"] },
        ],
        separator: ",",
        end: "]",
        members: { open: "{key}=", separator: ",", text_open: "{key}=|", text_close: "|" },
      },
    },
  },
  {
    max_tokens: 6,
    chat: {
      messages: [
        { role: "user", parts: [{ text: "Hi" }] },
        { role: "assistant", reasoning: "Hm", tool_calls: [{ id: "1", name: "weather", arguments: "{}" }] },
        { role: "tool", tool_call_id: "1", content: "Rain" },
      ],
      tools: [{ name: "weather", parameters: schemaText, strict: true }],
      tool_choice: 3,
      allowed_tools: ["weather"],
      template_variables: '{"a": 1}',
    },
  },
  { max_tokens: 6, text: "Hi", resume: { token_ids: [5], cached_tokens: 1 }, sampling: { seed: 1 } },
];
