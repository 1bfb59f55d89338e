import { describe, expect, test } from "vitest";
import { invalid } from "../../../src/common/stator-error.js";
import { MediaKind, ToolChoice } from "../../../src/gen/stator/v1/generate_pb.js";
import { postJson } from "../../support/requests.js";
import { refusal, TOOL_ANSWER } from "../openai/stub-edge.js";
import { crm, patch, responsesEdge, weather } from "./responses-edge.js";

const user = (content) => ({ role: "user", content });
const call = (name, more = {}) => ({ type: "function_call", call_id: "1", name, arguments: "{}", ...more });
const namesIn = ({ tools }) => tools.map(({ name }) => name);

describe("input", () => {
  test("gives the chat that the same conversation gives as a chat completion", async () => {
    const edge = await responsesEdge();
    const text = (text) => [{ type: "input_text", text }];
    const chat = await edge.chatOf({
      instructions: "Be brief.",
      tools: [weather],
      input: [
        { type: "message", id: "m1", role: "developer", content: text("No lists.") },
        { type: "message", id: "m2", role: "developer", content: "No emoji." },
        user([...text("Weather?"), ...text("In Oslo.")]),
        { type: "reasoning", id: "r1", summary: [], content: [{ type: "reasoning_text", text: "Hm." }] },
        { type: "message", role: "assistant", content: [{ type: "output_text", text: "Checking." }] },
        { type: "web_search_call", id: "w1", status: "completed" },
        call("weather", { id: "f1", arguments: '{"days": 1.0}' }),
        { type: "custom_tool_call", call_id: "2", name: "patch", input: 'a "b"\n' },
        { type: "function_call_output", call_id: "1", output: "Rain" },
        { type: "custom_tool_call_output", call_id: "2", output: text("Done") },
        call("weather", { call_id: "3" }),
        { type: "function_call_output", call_id: "3", output: "" },
        { role: "developer", content: "Now in French." },
        { type: "agent_message", author: "a", recipient: "b", content: text("Found it.") },
      ],
    });
    const chatCall = (id, name, json) => ({ id, function: { name, arguments: json } });
    await edge.chat({
      tools: [{ function: weather }],
      messages: [
        { role: "system", content: "Be brief.\n\nNo lists.\n\nNo emoji." },
        user("Weather?\nIn Oslo."),
        {
          role: "assistant",
          reasoning_content: "Hm.",
          content: "Checking.",
          tool_calls: [chatCall("1", "weather", '{"days": 1.0}'), chatCall("2", "patch", '{"input":"a \\"b\\"\\n"}')],
        },
        { role: "tool", tool_call_id: "1", content: "Rain" },
        { role: "tool", tool_call_id: "2", content: "Done" },
        { role: "assistant", content: null, tool_calls: [chatCall("3", "weather", "{}")] },
        { role: "tool", tool_call_id: "3", content: "" },
        { role: "system", content: "Now in French." },
        user("Found it."),
      ],
    });
    expect(chat).toEqual(edge.starts.at(-1).input.value);
  });

  test("takes pictures from users and from tools", async () => {
    const { chatOf } = await responsesEdge();
    const parts = [
      { type: "input_text", text: "See" },
      { type: "input_image", image_url: "data:,a", detail: "auto" },
    ];
    const { messages } = await chatOf({ input: [user(parts), { type: "function_call_output", output: parts }] });
    const media = { kind: MediaKind.IMAGE, source: { case: "url", value: "data:,a" } };
    const expected = { content: "", parts: [{ part: { value: "See" } }, { part: { value: media } }] };
    expect(messages).toMatchObject([expected, expected]);
  });

  test("carries reasoning to another gateway in encrypted_content, and passes over that of other servers", async () => {
    const { output } = await (await responsesEdge(TOOL_ANSWER)).create({ store: false });
    const { chatOf } = await responsesEdge();
    const carried = { ...output[0], content: null };
    const { messages } = await chatOf({ input: [user("Hi"), carried, ...output.slice(1)] });
    expect(messages.slice(1)).toMatchObject([{ reasoning: "Let me see.", content: "Checking.", toolCalls: [{}, {}] }]);
    const foreign = { ...carried, encrypted_content: "gAAAAB" };
    expect((await chatOf({ input: [user("Hi"), foreign] })).messages).toHaveLength(1);
  });
});

describe("tools", () => {
  test("shows a custom tool's grammar, and leaves out hosted tools and says so", async () => {
    const { send, starts } = await responsesEdge();
    const response = await send({
      tools: [{ type: "web_search" }, patch, { type: "web_search_preview" }],
      input: [{ type: "additional_tools", role: "developer", tools: [crm, { type: "mcp" }] }, user("Hi")],
      text: { verbosity: "low" },
    });
    expect(response.headers.get("x-stator-ignored")).toBe("text.verbosity, tools.web_search, tools.mcp");
    const chat = starts[0].input.value;
    expect(namesIn(chat)).toEqual(["patch", "crm__find", "crm__patch"]);
    expect(chat.messages).toHaveLength(1);
    expect(chat.tools[0].description).toContain(patch.format.definition);
    expect(chat.tools[1].description).toBe("Customers.\n\nBy name.");
  });

  test("keeps apart tools whose names would clash, in both directions", async () => {
    const { create, starts } = await responsesEdge(async function* ({ input }) {
      const toolCalls = input.value.tools.map(({ name }, index) => ({ index, id: name, name, arguments: "{}" }));
      yield { toolCalls, finish: {} };
    });
    const fn = (name) => ({ type: "function", name });
    const space = (name, tool) => ({ type: "namespace", name, tools: [fn(tool)] });
    const long = "x".repeat(128);
    const tools = [space("a", "b__c"), space("a__b", "c"), fn("a__b__c"), space("é", long), space("è", long)];
    const { output } = await create({ tools });
    expect(output.map(({ namespace, name }) => [namespace, name])).toEqual([
      ["a", "b__c"],
      ["a__b", "c"],
      [undefined, "a__b__c"],
      ["é", long],
      ["è", long],
    ]);
    await create({ tools, input: output });
    const { messages, ...chat } = starts[1].input.value;
    expect(messages[0].toolCalls.map(({ name }) => name)).toEqual(namesIn(chat));
    for (const name of namesIn(chat)) expect(name).toMatch(/^\w{1,128}$/);
  });

  const { AUTO, NONE, REQUIRED } = ToolChoice;
  const allowed = (mode, ...tools) => ({ type: "allowed_tools", mode, tools });
  test.each([
    ["none", NONE, []],
    ["required", REQUIRED, []],
    [{ type: "function", name: "weather" }, REQUIRED, ["weather"]],
    [{ type: "function", name: "find" }, REQUIRED, ["crm__find"]],
    [{ type: "custom", name: "patch", namespace: "crm" }, REQUIRED, ["crm__patch"]],
    [allowed("auto", { type: "custom", name: "patch" }, { type: "web_search" }), AUTO, ["patch"]],
    [allowed("required", { type: "namespace", name: "crm" }), REQUIRED, ["crm__find", "crm__patch"]],
    [allowed("auto", { type: "web_search" }), NONE, []],
  ])("takes the choice %j", async (tool_choice, toolChoice, allowedTools) => {
    const { chatOf } = await responsesEdge();
    const chat = await chatOf({ tools: [weather, patch, crm], tool_choice, parallel_tool_calls: false });
    expect(chat).toMatchObject({ toolChoice, allowedTools, singleToolCall: true });
  });
});

test("passes on settings and schemas as written, and makes no salt of prompt_cache_key", async () => {
  const { url, starts } = await responsesEdge();
  const schema = '{"properties": {"b": {"minimum": 1.0}, "2": {}}}';
  const body = `{"input": "Hi", "tools": [{"type": "function", "name": "f", "strict": true, "parameters": ${schema}}],
    "text": {"format": {"type": "json_schema", "name": "n", "schema": ${schema}}}, "reasoning": {"effort": "none"},
    "max_output_tokens": 9, "temperature": 0.5, "seed": 3, "top_logprobs": 2, "prompt_cache_key": "k"}`;
  await fetch(url, { method: "POST", body });
  expect(starts[0]).toMatchObject({
    maxTokens: 9,
    logprobs: 2,
    cacheSalt: "",
    sampling: { temperature: 0.5, seed: 3n },
    constraint: { form: { value: schema } },
    input: {
      value: {
        tools: [{ parameters: schema, strict: true }],
        templateVariables: '{"reasoning_effort":"none","enable_thinking":false}',
      },
    },
  });
});

test.each([
  [{ background: true }, "background"],
  [{ conversation: "conv_1" }, "conversation"],
  [{ prompt: { id: "p" } }, "prompt"],
  [{ input: 5 }, "input"],
  [{ input: [{ type: "mesage" }] }, "input[0].type"],
  [{ input: [{ type: "compaction", encrypted_content: "x" }] }, "input[0].type"],
  [{ input: [{ role: "robot", content: "" }] }, "input[0].role"],
  [{ input: [user([{ type: "input_file", file_id: "f" }])] }, "input[0].content[0].type"],
  [{ input: [user([{ type: "input_image", file_id: "f" }])] }, "input[0].content[0].image_url"],
  [{ tools: [weather, weather] }, "tools[1].name"],
  [{ tools: [{ type: "function", function: weather }] }, "tools[0].name"],
  [{ tools: [weather], tool_choice: { type: "function", name: "other" } }, "tool_choice.name"],
  [{ tool_choice: { type: "web_search" } }, "tool_choice.type"],
  [{ text: { format: { type: "json_schema" } } }, "text.format.schema"],
  [{ max_output_tokens: 0 }, "max_output_tokens"],
  [{ metadata: { a: 1 } }, "metadata"],
])("refuses %j", async (body, param) => {
  const { send } = await responsesEdge();
  expect(await refusal(await send(body))).toMatchObject({
    status: 400,
    param,
    message: expect.stringContaining(param),
  });
});

test.each([
  ["messages[0].content", "instructions"],
  ["messages[2].tool_calls[0].arguments", "input[2]"],
  ["messages", "input"],
  ["tools[1].parameters", "tools[2].tools[0].parameters"],
  ["max_tokens", "max_output_tokens"],
])("gives the gateway's %s as %s", async (field, param) => {
  const { send } = await responsesEdge(() => {
    throw invalid(field, "is wrong", 1);
  });
  const input = [{ type: "web_search_call" }, user("Hi"), call("weather")];
  const response = await send({ instructions: "Be brief.", input, tools: [{ type: "mcp" }, weather, crm] });
  expect(await refusal(response)).toMatchObject({ param, message: `${param} is wrong, got 1` });
});

test.each([
  [5, "input must be a string or an array, got 5"],
  [[{ type: "function_call_output", output: { a: 1 } }], 'input[0].output must be a string or an array, got {"a":1}'],
  [[user([{ type: "input_file", file_data: "x" }])], /^input\[0\].content\[0\].type must be .*, got "input_file"$/],
])("says what is wrong with the input %j", async (input, message) => {
  const { send } = await responsesEdge();
  expect((await refusal(await send({ input }))).message).toMatch(message);
});

test("says that chat's names for its fields have no effect", async () => {
  const { send } = await responsesEdge();
  const { headers } = await send({ max_tokens: 2, response_format: { type: "json_object" } });
  expect(headers.get("x-stator-ignored")).toBe("max_tokens, response_format");
});

test("counts the tools in all lists before it checks any", async () => {
  const { send } = await responsesEdge();
  const input = Array(5).fill({ type: "additional_tools", tools: [{ tools: Array(500).fill(0) }] });
  expect((await refusal(await send({ input }))).message).toBe("the body must have at most 2048 tools, got 2505");
});

test("bounds a conversation that a short body makes of stored items", async () => {
  const { create, send, url } = await responsesEdge([{ text: "x".repeat(1_000_000), finish: {} }]);
  const { id, output } = await create();
  const tooLong = { status: 400, param: "input", code: "context_length_exceeded" };
  const references = { input: Array(100).fill({ id: output[0].id }) };
  expect(await refusal(await send(references))).toMatchObject(tooLong);
  const many = { previous_response_id: id, input: Array(9_999).fill(user("")) };
  expect(await refusal(await postJson(`${url}/input_tokens`, many))).toMatchObject(tooLong);
});
