import OpenAI from "openai";
import { expect, test } from "vitest";
import { invalid } from "../../../src/common/stator-error.js";
import { collect, events } from "../../support/requests.js";
import { ECHOED_ANSWER, messages, refusal, SCORED_ANSWER, stubEdge, TOOL_ANSWER } from "./stub-edge.js";

/** The first choice of the whole response, and of the stream as OpenAI's SDK joins it. */
async function bothWays({ url }, body = {}) {
  const { completions } = new OpenAI({ baseURL: url, apiKey: "none" }).chat;
  const request = { model: "stub", messages, ...body };
  const answers = [await completions.create(request), await completions.stream(request).finalChatCompletion()];
  return answers.map(({ choices }) => choices[0]);
}

test("tool calls are the same whole and streamed", async () => {
  const tool_calls = [
    { id: "call_a", type: "function", function: { name: "weather", arguments: '{"city":"Oslo"}' } },
    { id: "call_b", type: "function", function: { name: "time", arguments: "{}" } },
  ];
  const expected = { message: { content: "Checking.", tool_calls }, finish_reason: "tool_calls" };
  expect(await bothWays(await stubEdge(TOOL_ANSWER))).toMatchObject([expected, expected]);
  const [onlyCalls] = await bothWays(await stubEdge(TOOL_ANSWER.slice(2)));
  expect(onlyCalls.message).toEqual({ role: "assistant", content: null, refusal: null, tool_calls });
});

test("reasoning is the same whole and streamed", async () => {
  const { chat } = await stubEdge(TOOL_ANSWER);
  const chunks = await collect(events(await chat({ stream: true })));
  expect(chunks.flatMap(({ choices }) => choices[0].delta.reasoning_content ?? [])).toEqual(["Let me ", "see."]);
  expect((await (await chat()).json()).choices[0].message.reasoning_content).toBe("Let me see.");
});

test("a chat's log probabilities are finite, and give each token's bytes", async () => {
  const top_logprobs = [
    { token: " b", logprob: -0.25, bytes: [32, 98] },
    { token: "7", logprob: -9999, bytes: [55] },
  ];
  const content = [
    { token: " a", logprob: -0.5, bytes: [32, 97], top_logprobs },
    { token: "bytes:\\xc3", logprob: -9999, bytes: [0xc3], top_logprobs: [] },
    { token: "bytes:\\xa9", logprob: -1, bytes: [0xa9], top_logprobs: [] },
    { token: "!", logprob: -2, bytes: [33], top_logprobs: [] },
  ];
  const expected = { message: { content: " aé!" }, logprobs: { content } };
  expect(await bothWays(await stubEdge(SCORED_ANSWER), { logprobs: true })).toMatchObject([expected, expected]);
});

test("an echo puts the prompt and its scores first, whole and streamed", async () => {
  const { complete } = await stubEdge(ECHOED_ANSWER);
  const [whole] = (await (await complete({ echo: true, logprobs: 2 })).json()).choices;
  expect(whole.text).toBe("😀x aé!");
  expect(whole.logprobs).toEqual({
    tokens: ["<s>", "😀", "x", " a", "bytes:\\xc3", "bytes:\\xa9", "!"],
    token_logprobs: [null, -3, -4, -0.5, -9999, -1, -2],
    top_logprobs: [
      null,
      { "😀": -3 },
      { x: -4 },
      { " b": -0.25, 7: -9999, " a": -0.5 },
      { "bytes:\\xc3": -9999 },
      { "bytes:\\xa9": -1 },
      { "!": -2 },
    ],
    text_offset: [0, 0, 1, 2, 4, 4, 5],
  });
  const chunks = await collect(events(await complete({ echo: true, logprobs: 2, stream: true })));
  expect(chunks.map(({ choices }) => choices[0].text).join("")).toBe(whole.text);
  for (const [name, items] of Object.entries(whole.logprobs)) {
    expect(chunks.flatMap(({ choices }) => choices[0].logprobs?.[name] ?? [])).toEqual(items);
  }
});

test("a whole response that outgrows its limit is refused", async () => {
  const { chat } = await stubEdge(Array(200).fill({ text: "x".repeat(2 ** 20) }));
  expect(await refusal(await chat())).toMatchObject({ status: 400, param: "stream" });
});

const schemaFormat = { response_format: { type: "json_schema", json_schema: { schema: {} } } };

test.each([
  ["constraint.json_schema", schemaFormat, "response_format.json_schema.schema"],
  ["json_schema", {}, "tools"],
  ["tagged.tags[3].begin", schemaFormat, "tools"],
  ["constraint.tagged.trigger", schemaFormat, "tools"],
  ["messages[4].parts[2]", {}, "messages[4].content[2]"],
  ["messages[4].reasoning", {}, "messages[4].reasoning_content"],
  ["constructor", {}, "constructor"],
  ["constraint", schemaFormat, "response_format"],
  ["template_variables", {}, "chat_template_kwargs"],
  ["allowed_tools", {}, "tool_choice"],
  ["logprobs", { logprobs: true, top_logprobs: 21 }, "top_logprobs"],
  ["max_tokens", { max_completion_tokens: 0, stream: true }, "max_completion_tokens"],
  ["tools[2].parameters", {}, "tools[2].function.parameters"],
  ["messages[1].tool_calls[0].arguments", {}, "messages[1].tool_calls[0].function.arguments"],
])("the gateway's field %s is given the client's name", async (field, body, param) => {
  const { chat } = await stubEdge(() => {
    throw invalid(field, "is wrong", 1);
  });
  expect(await refusal(await chat(body))).toMatchObject({ status: 400, param, message: `${param} is wrong, got 1` });
});
