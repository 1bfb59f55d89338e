import { describe, expect, test } from "vitest";
import { parseMessagesRequest } from "../../../src/api/anthropic/parse-request.js";
import { renameField } from "../../../src/api/field-names.js";
import { parseChatRequest } from "../../../src/api/openai/parse-request.js";
import { invalid } from "../../../src/common/stator-error.js";
import { MediaKind, ToolChoice } from "../../../src/gen/stator/v1/generate_pb.js";

const bodyOf = (text: string) => ({ value: JSON.parse(text), text });
const user = (content) => ({ role: "user", content });
const assistant = (content) => ({ role: "assistant", content });
const text = (value, fields = {}) => ({ type: "text", text: value, ...fields });
const image = { type: "image", source: { type: "base64", media_type: "image/png", data: "AAAA" } };
const toolUse = (id) => ({ type: "tool_use", id, name: "weather", input: { city: "Oslo" } });
const result = (content, fields = {}) => ({ type: "tool_result", tool_use_id: "1", content, ...fields });
const tool = (name, fields = {}) => ({ name, input_schema: { type: "object" }, ...fields });
const SEARCH = { type: "web_search_20250305", name: "web_search" };

const parse = (fields) => parseMessagesRequest(bodyOf(JSON.stringify({ messages: [user("Hi")], ...fields })));
const chatOf = (fields) => parse(fields).starts[0].input.value;
const turnsOf = (fields) => chatOf(fields).messages.map(({ role, content }) => [role, content]);

test("a conversation is the chat that OpenAI's form of it gives", () => {
  const call = (id) => ({ id, function: { name: "weather", arguments: '{"city":"Oslo"}' } });
  const [expected] = parseChatRequest(
    bodyOf(
      JSON.stringify({
        messages: [
          { role: "system", content: "Be brief" },
          user("Hi"),
          { ...assistant("Checking."), reasoning_content: "Hm", tool_calls: [call("1"), call("2")] },
          { role: "tool", tool_call_id: "1", content: "Rain" },
          { role: "tool", tool_call_id: "2", content: "Error:\nNo such city" },
          user("Thanks"),
          { role: "system", content: "It is late" },
        ],
        tools: [{ function: { name: "weather", description: "Sky", parameters: { type: "object" }, strict: true } }],
        ...{
          model: "m",
          max_tokens: 9,
          temperature: 0.5,
          top_p: 0.9,
          top_k: 4,
          stop: ["END"],
          seed: 7,
          cache_salt: "s",
        },
        chat_template_kwargs: { enable_thinking: true, reasoning_effort: "high" },
      }),
    ),
  ).starts;
  expected.input.value.templateVariablesAreHints = true;
  const thoughts = [
    { type: "thinking", thinking: "Hm", signature: "x" },
    { type: "redacted_thinking", data: "x" },
  ];
  const failure = result([text("No such city")], { tool_use_id: "2", is_error: true });
  const { starts } = parse({
    system: [text("x-anthropic-billing-header: cc_version=1; cch=2;"), text("Be brief")],
    messages: [
      user("Hi"),
      assistant([...thoughts, text("Checking."), toolUse("1")]),
      assistant([toolUse("2")]),
      user([text("Thanks"), result("Rain"), failure]),
      { role: "system", content: [text("It is late")] },
    ],
    tools: [tool("weather", { description: "Sky", strict: true })],
    ...{
      model: "m",
      max_tokens: 9,
      temperature: 0.5,
      top_p: 0.9,
      top_k: 4,
      stop_sequences: ["END"],
      seed: 7,
      cache_salt: "s",
    },
    thinking: { type: "adaptive" },
    output_config: { effort: "high" },
  });
  expect(starts).toEqual([expected]);
});

test("a string, a block and a cached block give the same chat", () => {
  const forms = [
    (value) => value,
    (value) => [text(value)],
    (value) => [text(value, { cache_control: { type: "ephemeral" } })],
  ];
  const [first, ...others] = forms.map((form) =>
    chatOf({ system: form("S"), messages: [user(form("U")), assistant(form("A")), user([result(form("R"))])] }),
  );
  expect(others).toEqual([first, first]);
});

test("a billing line that a proxy joined to the system prompt is left out alone", () => {
  expect(turnsOf({ system: "x-anthropic-billing-header: 1\n\nBe brief" })[0]).toEqual(["system", "Be brief"]);
});

test("nulls, empty values and unknown fields ask for nothing", () => {
  const fields = { system: "", tools: [], tool_choice: { type: "auto" }, stop_sequences: [""], thinking: null };
  const { starts, headers } = parse({
    ...fields,
    top_k: null,
    output_config: {},
    metadata: { user_id: "a" },
    novel: 1,
  });
  expect([starts, headers]).toEqual([parse({}).starts, undefined]);
  expect(chatOf({}).templateVariables).toBe('{"enable_thinking":false}');
});

test("inputs and schemas are passed on as written", () => {
  const json = '{"b": 1.0, "2": 12345678901234567890}';
  const request = (format) => `{"tools": [{"type": "bash_20250124"}, {"name": "f", "input_schema": ${json}}], ${format},
    "messages": [{"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": ${json}}]}]}`;
  const format = `{"type": "json_schema", "schema": ${json}}`;
  for (const field of [`"output_format": ${format}`, `"output_config": {"format": ${format}}`]) {
    const [{ input, constraint }] = parseMessagesRequest(bodyOf(request(field))).starts;
    const { tools, messages } = input.value;
    expect([tools[0].parameters, messages[0].toolCalls[0].arguments, constraint.form.value]).toEqual([
      json,
      json,
      json,
    ]);
  }
});

test.each([
  [assistant("It is"), true, 2],
  [assistant(""), false, 1],
  [assistant([text("Checking."), toolUse("1")]), false, 2],
])("the last message %j is continued: %s", (last, isContinued, count) => {
  const { continueFinalMessage, messages } = chatOf({ messages: [user("Hi"), last] });
  expect([continueFinalMessage, messages.length]).toEqual([isContinued, count]);
});

test("documents become text, and pictures become media", () => {
  const document = { type: "document", title: "Notes", source: { type: "text", data: "Rain" } };
  const linked = { type: "image", source: { type: "url", url: "http://localhost/a.png" } };
  const [first, second] = chatOf({ messages: [user([document]), user([result([image, linked])])] }).messages;
  expect(first.content).toBe("<document>\nTitle: Notes\nRain\n</document>");
  expect(second.parts.map(({ part }) => part.value)).toMatchObject([
    { kind: MediaKind.IMAGE, source: { value: "data:;base64,AAAA" } },
    { kind: MediaKind.IMAGE, source: { value: "http://localhost/a.png" } },
  ]);
});

describe("tools", () => {
  const namesOf = (fields) => chatOf(fields).tools.map(({ name }) => name);

  test.each([
    [{ type: "auto", disable_parallel_tool_use: true }, ToolChoice.AUTO, [], true],
    [{ type: "any" }, ToolChoice.REQUIRED, [], false],
    [{ type: "tool", name: "f" }, ToolChoice.REQUIRED, ["f"], true],
    [{ type: "none" }, ToolChoice.NONE, [], false],
  ])("are chosen by %j", (tool_choice, toolChoice, allowedTools, singleToolCall) => {
    expect(chatOf({ tools: [tool("f")], tool_choice })).toMatchObject({ toolChoice, allowedTools, singleToolCall });
  });

  test("that are deferred are shown once loaded, or at once if the client cannot load them", () => {
    const deferred = [tool("a", { defer_loading: true }), tool("b", { defer_loading: true })];
    const tools = [tool("search"), ...deferred];
    expect(namesOf({ tools })).toEqual(["search"]);
    expect(namesOf({ tools, messages: [user([result([{ type: "tool_reference", tool_name: "b" }])])] })).toEqual([
      "search",
      "b",
    ]);
    expect(namesOf({ tools, tool_choice: { type: "tool", name: "a" } })).toEqual(["search", "a"]);
    expect(namesOf({ tools: [{ type: "tool_search_tool_bm25_20251119" }, ...tools] })).toEqual(["search", "a", "b"]);
    expect(namesOf({ tools: deferred })).toEqual(["a", "b"]);
  });

  test("of Anthropic's servers are left out, and named with all else that has no effect", () => {
    const fields = {
      tools: [tool("f"), SEARCH],
      thinking: { type: "enabled", budget_tokens: 1024 },
      messages: [assistant([{ type: "server_tool_use" }]), user("Hi")],
    };
    expect(namesOf(fields)).toEqual(["f"]);
    expect(parse(fields).headers["x-stator-ignored"]).toBe(
      "thinking.budget_tokens, tools[1], messages[].content[].server_tool_use",
    );
  });
});

test.each([
  [{ messages: [], system: "S" }, "messages must have at least 1 item, got 0"],
  [{ max_tokens: -1 }, "max_tokens must be at least 0, got -1"],
  [{ messages: [user(5)] }, "messages[0].content must be a string or an array, got 5"],
  [{ tools: [{ type: "function", function: { name: "f" } }] }, "tools[0].input_schema must be an object"],
  [
    { messages: [{ role: "tool", content: "" }] },
    'messages[0].role must be one of user, assistant, system, got "tool"',
  ],
  [{ messages: [user([{ type: "audio" }])] }, /^messages\[0\].content\[0\].type must be one of text, .*, got "audio"$/],
  [{ messages: [user([toolUse("1")])] }, 'messages[0].role must be assistant in a message with tool_use, got "user"'],
  [
    { messages: [user([result([{ type: "document", source: { type: "base64", data: "AAAA" } }])])] },
    /^messages\[0\].content\[0\].content\[0\].source.type .* cannot read a PDF .*, got "base64"$/,
  ],
  [{ messages: [user([{ type: "image", source: { type: "file" } }])] }, "source.type must be base64 or url"],
  [{ tools: [SEARCH], tool_choice: { type: "tool", name: "web_search" } }, /^tool_choice.name must .*"web_search"$/],
])("%j is refused", (fields, message) => {
  expect(() => parse(fields)).toThrow(message);
});

test("too many calls or results are refused in the client's terms", () => {
  expect(() => parse({ messages: [assistant(Array(513).fill(toolUse("1")))] })).toThrow(
    "messages[0] must have at most 512 tool_use blocks in its turn, got 513",
  );
  expect(() => parse({ messages: Array(11).fill(user(Array(1000).fill(result("a")))) })).toThrow(
    "messages must have at most 10000 turns and tool results, got 11000",
  );
});

test.each([
  ["messages[2].content[1]", "messages[1].content[0].content[1]"],
  ["messages[3].parts", "messages[1]"],
  ["tools[0].parameters", "tools[1].input_schema"],
  ["tools[0].name", "tools[1].name"],
  ["stop[0]", "stop_sequences[0]"],
])("the gateway's %s is the client's %s", (field, expected) => {
  const messages = [user("Hi"), user([result([text("a"), image]), text("b")])];
  const names = parse({ system: "S", messages, tools: [SEARCH, tool("f")] }).fieldNames(0);
  expect(renameField(invalid(field, "is wrong", 1), names).message).toBe(`${expected} is wrong, got 1`);
});
