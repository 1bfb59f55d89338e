import fc from "fast-check";
import { expect, test } from "vitest";
import { parseChatRequest, parseCompletionRequest } from "../../../src/api/openai/parse-request.js";
import { JsonSource } from "../../../src/common/json.js";
import { ToolChoice } from "../../../src/gen/stator/v1/generate_pb.js";
import { messages } from "./stub-edge.js";

const bodyOf = (value) => ({ value, text: JSON.stringify(value) });
const chat = (body) => parseChatRequest(bodyOf({ messages, ...body })).starts[0];
const complete = (body) => parseCompletionRequest(bodyOf({ prompt: "Hi", ...body })).starts;
const named = (name) => ({ type: "function", function: { name } });
const tools = [named("a"), named("b")];

test("sampling parameters reach the start, and 0 is not taken for absent", () => {
  const body = { presence_penalty: 0, frequency_penalty: -1, repetition_penalty: 1.1, logit_bias: { 7: -100 } };
  expect(chat({ ...body, min_tokens: 2, logprobs: true })).toMatchObject({
    sampling: { presencePenalty: 0, frequencyPenalty: -1, repetitionPenalty: 1.1, logitBias: { 7: -100 } },
    minTokens: 2,
    logprobs: 0,
  });
  expect([chat({ logprobs: true, top_logprobs: 3 }).logprobs, chat({ logprobs: false }).logprobs]).toEqual([
    3,
    undefined,
  ]);
  expect(complete({ echo: true, logprobs: 0, max_tokens: 0 })).toMatchObject([
    { echo: true, logprobs: 0, maxTokens: 0 },
  ]);
});

test("each prompt of a batch has n starts, with seeds that count up", () => {
  const starts = complete({ prompt: ["x", "y"], n: 2, best_of: 2, seed: 7 });
  expect(starts.map(({ input, sampling }) => `${input.value}${sampling.seed}`)).toEqual(["x7", "x8", "y7", "y8"]);
  expect(complete({ prompt: [[1], [2, 3]] })).toMatchObject(
    [[1], [2, 3]].map((ids) => ({ input: { value: { ids } } })),
  );
  expect(complete({ n: 2 }).map(({ sampling }) => sampling.seed)).toEqual([undefined, undefined]);
});

test.each([
  [{}, ToolChoice.AUTO, [], false],
  [{ tool_choice: "none" }, ToolChoice.NONE, [], false],
  [{ tool_choice: "required", parallel_tool_calls: false }, ToolChoice.REQUIRED, [], true],
  [{ tool_choice: named("b"), parallel_tool_calls: true }, ToolChoice.REQUIRED, ["b"], true],
  [
    { tool_choice: { type: "allowed_tools", allowed_tools: { mode: "auto", tools } } },
    ToolChoice.AUTO,
    ["a", "b"],
    false,
  ],
])("the tool choice %j", (body, toolChoice, allowedTools, singleToolCall) => {
  expect(chat({ tools, ...body }).input.value).toMatchObject({ toolChoice, allowedTools, singleToolCall });
});

test("a history keeps its calls, results, names, reasoning and refusals", () => {
  const calls = ['{"x": 1}', { x: 1 }, ""].map((given) => ({ id: "c", function: { name: "a", arguments: given } }));
  const history = [
    { role: "user", content: "Hi", name: "Ann" },
    { role: "assistant", content: null, reasoning_content: "Hm", tool_calls: calls },
    { role: "tool", tool_call_id: "c", content: [{ type: "text", text: "4" }] },
    { role: "assistant", content: [{ type: "refusal", refusal: "No" }] },
    { role: "assistant", refusal: "Never" },
  ];
  expect(chat({ messages: history }).input.value.messages).toMatchObject([
    { name: "Ann" },
    {
      reasoning: "Hm",
      toolCalls: ['{"x": 1}', '{"x":1}', "{}"].map((json) => ({ id: "c", name: "a", arguments: json })),
    },
    { toolCallId: "c", content: "4" },
    { content: "No" },
    { content: "Never" },
  ]);
});

test.each([
  [{ chat_template_kwargs: {} }, ""],
  [{ reasoning_effort: "low", chat_template_kwargs: { x: 1 } }, '{"reasoning_effort":"low","x":1}'],
  [{ reasoning_effort: "none" }, '{"reasoning_effort":"none","enable_thinking":false}'],
])("%j gives template variables", (body, variables) => {
  expect(chat(body).input.value.templateVariables).toBe(variables);
});

test("schemas pass as they were written", () => {
  const schema = '{"properties": {"z": {}, "2024": {"maximum": 9223372036854775807}, "1": {}, "__proto__": {}}}';
  const text = `{"messages": [], "tools": [{"function": {"name": "a"}}, {"function": {"parameters": ${schema}, "name": "b"}}],
    "response_format": {"type": "json_schema", "json_schema": {"schema" : ${schema} }}}`;
  expect(parseChatRequest({ text, value: JSON.parse(text) }).starts[0]).toMatchObject({
    input: { value: { tools: [{ parameters: "" }, { parameters: schema }] } },
    constraint: { form: { value: schema } },
  });
  expect(chat({ response_format: { type: "json_object" } }).constraint.form.value).toBe('{"type":"object"}');
});

test("the source of any member of any JSON parses to that member", () => {
  const check = (source, value) => {
    expect(JSON.parse(source.text)).toEqual(value);
    if (typeof value === "object") for (const key in value) check(source.at(key), value[key]);
  };
  fc.assert(
    fc.property(fc.json(), fc.nat(2), (json, indent) => {
      const text = ` ${JSON.stringify(JSON.parse(json), null, indent)}\n`;
      check(new JsonSource(text), JSON.parse(text));
    }),
  );
});

test("null stands for absent inside tools, messages and options too", () => {
  const nulls = (...names) => Object.fromEntries(names.map((name) => [name, null]));
  const message = nulls("name", "refusal", "tool_calls", "tool_call_id", "reasoning_content", "function_call", "audio");
  expect(
    chat({
      ...nulls("min_tokens", "repetition_penalty", "chat_template_kwargs", "top_k", "guided_json"),
      messages: [{ ...messages[0], ...message }],
      tools: [{ type: null, function: { name: "a", ...nulls("description", "parameters", "strict") } }],
      stream_options: nulls("include_usage"),
    }),
  ).toEqual(chat({ tools: [named("a")] }));
});

test.each([
  [chat, { n: 129 }, "n must be at most 128, got 129"],
  [chat, { top_logprobs: 2 }, "top_logprobs needs logprobs to be true, got 2"],
  [chat, { logit_bias: { "-1": 1 } }, 'logit_bias must have token ids as keys, got "-1"'],
  [chat, { logit_bias: { 1: "up" } }, 'logit_bias[1] must be a number, got "up"'],
  [chat, { tools: [{ type: "custom", custom: {} }] }, 'tools[0].type must be function, got "custom"'],
  [chat, { tools: [{ function: { name: "a", parameters: [] } }] }, "tools[0].function.parameters must be an object"],
  [chat, { tool_choice: "any" }, 'tool_choice must be one of none, auto, required, got "any"'],
  [chat, { tool_choice: { type: "custom" } }, 'tool_choice.type must be function, got "custom"'],
  [chat, { tool_choice: { type: "allowed_tools", allowed_tools: { mode: "auto", tools: [] } } }, "at least 1 item"],
  [chat, { response_format: { type: "json_schema" } }, "response_format.json_schema must be an object"],
  [chat, { messages: [{ role: "assistant", function_call: {} }] }, "messages[0].function_call.name must be a string"],
  [chat, { guided_grammar: "x" }, "guided_grammar is not supported"],
  [chat, { echo: true }, "echo is not supported"],
  [complete, { tools }, "tools is not supported"],
  [complete, { n: 2, best_of: 3 }, "best_of is not supported, got 3"],
  [complete, { prompt: ["a", "b"], n: 65 }, "n times the 2 prompts must be at most 128, got 65"],
  [complete, { prompt: Array(129).fill("a") }, "prompt must have at most 128 items, got 129"],
  [complete, { prompt: [[1], [2, -1]] }, "prompt[1][1] must be at least 0, got -1"],
  [complete, { prompt: ["a", 1] }, "prompt[1] must be a string, got 1"],
])("bad request %# is refused by name", (parse, body, message) => {
  expect(() => parse(body)).toThrow(message);
});
