import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseMessagesRequest } from "../../../src/api/anthropic/parse-request.js";
import { Code, StatorError } from "../../../src/common/stator-error.js";
import { FinishReason } from "../../../src/gen/stator/v1/generate_pb.js";
import { finish, TOOL_ANSWER } from "../openai/stub-edge.js";
import { eventsIn, REQUEST, stubClient } from "./stub-client.js";

const { STOP, LENGTH, TOOL_CALLS } = FinishReason;
const text = (value) => ({ type: "text", text: value });
const toolUse = (name, input) => ({ type: "tool_use", id: expect.stringMatching(/^toolu_\w{24}$/), name, input });
const call = (json, name = "run", index = 0) => ({ toolCalls: [{ index, id: "call_0", name, arguments: json }] });
const more = (json, index = 0) => ({ toolCalls: [{ index, arguments: json }] });

/** The whole message, once it is known to equal what the SDK makes of the stream. */
async function bothWays(client, request = {}) {
  const whole = await client.messages.create({ ...REQUEST, ...request });
  const streamed = await client.messages.stream({ ...REQUEST, ...request }).finalMessage();
  const withoutIds = ({ id, parsed_output, content, ...rest }) => ({
    ...rest,
    content: content.map(({ id, ...block }) => block),
  });
  expect(withoutIds(streamed)).toEqual(withoutIds(whole));
  return whole;
}
const answerTo = async (outputs, request = {}) => bothWays((await stubClient(outputs)).client, request);

test("an answer has thinking, text and calls in blocks", async () => {
  expect(await answerTo(TOOL_ANSWER)).toEqual({
    id: expect.stringMatching(/^msg_/),
    type: "message",
    role: "assistant",
    model: "stub",
    content: [
      { type: "thinking", thinking: "Let me see.", signature: expect.stringMatching(/./) },
      text("Checking."),
      toolUse("weather", { city: "Oslo" }),
      toolUse("time", {}),
    ],
    stop_reason: "tool_use",
    stop_sequence: null,
    stop_details: null,
    usage: { input_tokens: 5, cache_creation_input_tokens: 0, cache_read_input_tokens: 0, output_tokens: 2 },
  });
});

test("max_tokens 0 computes the prompt, and gives no content", async () => {
  const { client, starts } = await stubClient([{ text: "a", finish: finish(STOP) }]);
  expect(await bothWays(client, { max_tokens: 0 })).toMatchObject({
    content: [],
    stop_reason: "max_tokens",
    usage: { input_tokens: 5, output_tokens: 0 },
  });
  expect(starts[0].maxTokens).toBe(1);
});

test("messages have different ids, though their requests have the same", async () => {
  const { client } = await stubClient();
  const ask = async () => (await client.messages.create(REQUEST, { headers: { "x-request-id": "same" } })).id;
  expect(await ask()).not.toBe(await ask());
});

test("both ends of a stream count cached tokens apart from the other input", async () => {
  const usage = { promptTokens: 50, cachedTokens: 32, completionTokens: 2 };
  const { send } = await stubClient([{ text: "a", promptTokens: 50, cachedTokens: 32 }, { finish: { usage } }]);
  const events = eventsIn(await (await send({ stream: true })).text());
  const input = { input_tokens: 18, cache_creation_input_tokens: 0, cache_read_input_tokens: 32 };
  expect(events[0].message.usage).toEqual({ ...input, output_tokens: 0 });
  expect(events.at(-2).usage).toEqual({ ...input, output_tokens: 2 });
});

test.each([
  [finish(STOP), 2, "end_turn", null],
  [{ ...finish(STOP), stopString: "END" }, 2, "stop_sequence", "END"],
  [finish(LENGTH), 2, "max_tokens", null],
  [finish(LENGTH), 3, "model_context_window_exceeded", null],
])("%j with max_tokens %i stops for %s", async (ending, max_tokens, stop_reason, stop_sequence) => {
  expect(await answerTo([{ text: "a", finish: ending }], { max_tokens })).toMatchObject({ stop_reason, stop_sequence });
});

test("an empty answer has a block", async () => {
  expect((await answerTo([{ finish: finish() }])).content).toEqual([text("")]);
});

describe("a call", () => {
  test("that is cut short is text, so that nobody runs it", async () => {
    const outputs = [call("{}"), call('{"command": "rm -r /tmp/', "run", 1), { finish: finish(LENGTH) }];
    expect(await answerTo(outputs)).toMatchObject({
      content: [toolUse("run", {}), text('run({"command": "rm -r /tmp/')],
      stop_reason: "max_tokens",
    });
  });

  test.each([
    ["", {}],
    ["[1]", { invalid_input: "[1]" }],
    ['{"a": ', { invalid_input: '{"a": ' }],
  ])("with the arguments %j has an object as its input", async (json, input) => {
    expect((await answerTo([call(json), { finish: finish(TOOL_CALLS) }])).content).toEqual([toolUse("run", input)]);
  });

  test("stays whole when text or another call comes in its middle", async () => {
    const outputs = [call('{"a"'), { text: "x" }, call('{"b"', "other", 1), more(":1}"), more(":2}", 1)];
    expect((await answerTo([...outputs, { finish: finish(TOOL_CALLS) }])).content).toEqual([
      toolUse("run", { a: 1 }),
      text("x"),
      toolUse("other", { b: 2 }),
    ]);
  });

  test("keeps its keys and numbers as written, and gets a new id each time", async () => {
    const json = '{"b": 1.0, "2": 12345678901234567890}';
    const { send } = await stubClient([{ ...call(json), finish: finish(TOOL_CALLS) }]);
    const bodies = [await (await send()).text(), await (await send()).text()];
    expect(bodies[0]).toContain(`"input":${json}`);
    expect(new Set(bodies.map((body) => JSON.parse(body).content[0].id)).size).toBe(2);
  });

  test("streams in pieces if its tool asks for that", async () => {
    const { send } = await stubClient([call(""), more('{"a"'), more(": 1"), { finish: finish(LENGTH) }]);
    const response = await send({ stream: true, tools: [{ name: "run", eager_input_streaming: true }] });
    const deltas = eventsIn(await response.text()).filter(({ type }) => type === "content_block_delta");
    expect(deltas.map(({ delta }) => delta.partial_json)).toEqual(['{"a"', ": 1"]);
  });
});

test("thinking that is omitted comes back in the next turn's prompt", async () => {
  const { client, starts } = await stubClient(TOOL_ANSWER);
  const { content } = await bothWays(client, { thinking: { type: "adaptive", display: "omitted" } });
  expect(content[0].thinking).toBe("");
  await client.messages.create({ ...REQUEST, messages: [...REQUEST.messages, { role: "assistant", content }] });
  expect(starts.at(-1).input.value.messages[1].reasoning).toBe("Let me see.");
});

test("a ping before the first output begins the message", () => {
  const value = { ...REQUEST, stream: true };
  const { encoder } = parseMessagesRequest({ value, text: JSON.stringify(value) });
  const stream = encoder.keepAlive() + encoder.keepAlive() + encoder.encode({ finish: finish() }) + encoder.end();
  expect(eventsIn(stream).map(({ type }) => type)).toEqual([
    ...["message_start", "ping", "ping", "content_block_start", "content_block_stop", "message_delta", "message_stop"],
  ]);
});

test("a failure in mid-stream is an error event", async () => {
  const { client } = await stubClient(async function* () {
    yield { text: "a" };
    throw new StatorError(Code.Unavailable, "no worker is left");
  });
  await expect(client.messages.stream(REQUEST).finalMessage()).rejects.toMatchObject({
    error: { type: "error", error: { type: "overloaded_error", message: "no worker is left" } },
  });
});

test("streamed equals whole, and all that the model wrote is there in order", async () => {
  const words = fc.string({ unit: "binary", minLength: 1, maxLength: 8 });
  const object = fc.dictionary(fc.constantFrom("a", "2", "é\n"), fc.jsonValue({ maxDepth: 2 }), {
    noNullPrototype: true,
  });
  const part = fc.oneof(
    fc.record({ kind: fc.constantFrom("text", "reasoning"), value: words }),
    fc.record({ kind: fc.constant("call"), value: object.map((value) => JSON.stringify(value)) }),
    fc.record({ kind: fc.constant("call"), value: fc.constantFrom("[1]", '{"a": "b', "{", '"x"') }),
  );
  const ending = fc.constantFrom(finish(STOP), finish(LENGTH), finish(TOOL_CALLS), { ...finish(), stopString: "." });
  let outputs = [];
  const { client, send } = await stubClient(() => outputs);
  const property = fc.asyncProperty(
    fc.array(part, { maxLength: 6 }),
    fc.integer({ min: 1, max: 9 }),
    ending,
    async (parts, size, last) => {
      let index = 0;
      outputs = parts.flatMap(({ kind, value }) => {
        const pieces = value.match(new RegExp(`[^]{1,${size}}`, "gu"));
        if (kind !== "call") return pieces.map((piece) => ({ [kind]: piece }));
        return [call("", "run", index++), ...pieces.map((piece) => more(piece, index - 1))];
      });
      outputs.push({ finish: last });
      const { content } = await bothWays(client);
      const written = ({ text, thinking, input }) =>
        text ?? thinking ?? `run(${input.invalid_input ?? JSON.stringify(input)}`;
      expect(content.map(written).join("")).toBe(
        parts.map(({ kind, value }) => (kind === "call" ? `run(${value}` : value)).join(""),
      );
      const types = eventsIn(await (await send({ stream: true })).text()).map(({ type }) =>
        type.replace("content_block_", ""),
      );
      expect(types.join(" ")).toMatch(/^message_start (start (delta )*stop )+message_delta message_stop$/);
    },
  );
  await fc.assert(property, { numRuns: 60 });
});
