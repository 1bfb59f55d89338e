const schema = { type: "object", properties: { city: { type: "string", maxLength: 4 } }, required: ["city"] };
const text = (value: string) => ({ type: "text", text: value, cache_control: { type: "ephemeral" } });
const document = { type: "document", title: "A", source: { type: "content", content: [text("Rain")] } };

export const MESSAGES_BODIES = [
  {
    model: "tiny",
    system: [text("x-anthropic-billing-header: 1"), text("Be brief")],
    messages: [
      { role: "user", content: [{ type: "document", source: { type: "text", data: "Sun" } }, text("Hi")] },
      { role: "system", content: "Now" },
      { role: "user", content: "Go" },
      { role: "assistant", content: "Well" },
    ],
    ...{ temperature: 0.7, top_p: 0.9, top_k: 5, seed: 1, stop_sequences: ["ab"], max_tokens: 6 },
  },
  {
    messages: [
      { role: "user", content: "Hi" },
      {
        role: "assistant",
        content: [
          { type: "thinking", thinking: "Hm", signature: "AAAA" },
          { type: "redacted_thinking", data: "AAAA" },
          { type: "tool_use", id: "1", name: "weather", input: { city: "Oslo" } },
        ],
      },
      {
        role: "user",
        content: [
          { type: "tool_result", tool_use_id: "1", is_error: true, content: [document] },
          { type: "tool_result", tool_use_id: "2", content: [{ type: "tool_reference", tool_name: "time" }] },
        ],
      },
    ],
    tools: [
      { name: "weather", description: "Sky", input_schema: schema, strict: true, eager_input_streaming: true },
      { type: "custom", name: "time", input_schema: {}, input_examples: [{}], defer_loading: true },
      { type: "web_search_20250305", name: "web_search" },
    ],
    tool_choice: { type: "tool", name: "weather", disable_parallel_tool_use: true },
    ...{ max_tokens: 6, stream: true },
  },
  {
    messages: [{ role: "user", content: [{ type: "search_result", title: "A", source: "b", content: [text("c")] }] }],
    thinking: { type: "adaptive", display: "omitted" },
    output_config: { effort: "high", format: { type: "json_schema", schema } },
    max_tokens: 6,
  },
];
