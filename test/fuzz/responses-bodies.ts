const schema = { type: "object", properties: { city: { type: "string", maxLength: 4 } }, required: ["city"] };
const weather = { type: "function", name: "weather", description: "Sky", parameters: schema, strict: true };
const patch = { type: "custom", name: "patch", format: { type: "grammar", syntax: "regex", definition: "a+" } };

export const RESPONSES_BODIES = [
  {
    model: "tiny",
    instructions: "Be brief",
    input: "Hi",
    max_output_tokens: 6,
    temperature: 0.7,
    top_p: 0.9,
    top_logprobs: 2,
    text: { format: { type: "json_schema", name: "trip", schema, strict: true }, verbosity: "low" },
    reasoning: { effort: "low", summary: "auto" },
    metadata: { a: "b" },
    previous_response_id: null,
    store: true,
  },
  {
    input: [
      { type: "additional_tools", role: "developer", tools: [{ type: "namespace", name: "n", tools: [patch] }] },
      { type: "message", id: "m", role: "developer", content: [{ type: "input_text", text: "Be brief" }] },
      { role: "user", content: "Hi" },
      { type: "reasoning", summary: [{ text: "Hm" }], content: null, encrypted_content: "stator.v1.SG0" },
      { type: "web_search_call", id: "w" },
      { type: "custom_tool_call", call_id: "1", namespace: "n", name: "patch", input: "a" },
      { type: "custom_tool_call_output", call_id: "1", output: "Done" },
    ],
    tool_choice: { type: "allowed_tools", mode: "auto", tools: [{ type: "custom", name: "patch" }] },
    include: ["reasoning.encrypted_content"],
    max_output_tokens: 6,
    store: false,
    stream: true,
  },
  {
    input: [
      { role: "user", content: "Hi" },
      { type: "function_call", call_id: "1", name: "weather", arguments: '{"city":"Oslo"}' },
      { type: "function_call_output", call_id: "1", output: [{ type: "input_text", text: "Rain" }] },
    ],
    tools: [weather, { type: "web_search" }],
    tool_choice: { type: "function", name: "weather" },
    parallel_tool_calls: false,
    max_output_tokens: 6,
    stream: true,
  },
];
