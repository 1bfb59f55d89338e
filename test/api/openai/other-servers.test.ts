import fc from "fast-check";
import { expect, test } from "vitest";
import { unquoteAnswers } from "../../../src/api/openai/output-edits.js";
import { parseChatRequest } from "../../../src/api/openai/parse-request.js";
import { invalid } from "../../../src/common/stator-error.js";
import { FinishReason } from "../../../src/gen/stator/v1/generate_pb.js";
import { collect, events } from "../../support/requests.js";
import { finish, messages, refusal, stubEdge } from "./stub-edge.js";

function parse(fields) {
  const value = { messages, ...fields };
  return parseChatRequest({ value, text: JSON.stringify(value) });
}
const schema = { type: "object", properties: { a: { type: "integer" } } };
const format = (schema) => ({ response_format: { type: "json_schema", json_schema: { schema } } });
const variables = (chat_template_kwargs) => ({ chat_template_kwargs });
const thought = (fields) => ({ messages: [{ role: "assistant", content: "4", ...fields }] });
const afterPart = (part) => thought({ content: [part, { type: "text", text: "4" }] });
const added = thought({ reasoning_content: "Add." });
const weather = { name: "weather", parameters: schema };

test.each([
  [{ max_tokens: -1, seed: -1, stop: [""], verbosity: "medium", length_penalty: 2 }, {}],
  [{ mirostat: 0, mirostat_tau: 5, typical_p: 1, cache_prompt: true, repeat_last_n: -1, keep_alive: "5m" }, {}],
  [{ structured_outputs: { json: null, json_object: false }, nvext: { greed_sampling: false } }, {}],
  [
    { n_predict: 5, max_tokens: 9, n_cmpl: 2, random_seed: 3 },
    { max_tokens: 5, n: 2, seed: 3 },
  ],
  [{ repeat_penalty: 1.1 }, { repetition_penalty: 1.1 }],
  [{ repeat_penalty: 1.1, repeat_last_n: 0 }, { repetition_penalty: 1 }],
  [
    {
      logit_bias: [
        [7, 1.5],
        [8, false],
      ],
    },
    { logit_bias: { 7: 1.5, 8: -100 } },
  ],
  [
    { nvext: { ignore_eos: true, top_k: 3, greed_sampling: true }, temperature: 1 },
    { ignore_eos: true, top_k: 3, temperature: 0 },
  ],
  [{ nvext: { ignore_eos: true }, ignore_eos: false }, {}],
  [{ guided_json: schema }, format(schema)],
  [{ guided_json: JSON.stringify(schema) }, format(schema)],
  [{ json_schema: schema }, format(schema)],
  [{ structured_outputs: { json: schema } }, format(schema)],
  [{ nvext: { guided_json: schema } }, format(schema)],
  [{ response_format: { type: "json_object", schema } }, format(schema)],
  [{ response_format: { type: "json_schema", schema } }, format(schema)],
  [{ guided_choice: ["yes", "no"] }, format({ type: "string", enum: ["yes", "no"] })],
  [{ structured_outputs: { regex: "a|b" } }, format({ type: "string", pattern: "^(?:a|b)$" })],
  [{ think: false }, variables({ enable_thinking: false })],
  [{ think: "high" }, variables({ reasoning_effort: "high", enable_thinking: true })],
  [{ reasoning: { effort: "none" } }, { reasoning_effort: "none" }],
  [{ thinking: { type: "disabled" } }, variables({ enable_thinking: false })],
  [{ think: true, ...variables({ enable_thinking: false }) }, variables({ enable_thinking: false })],
  [{ chat_template_args: { x: 1 }, documents: [{ text: "y" }] }, variables({ x: 1, documents: [{ text: "y" }] })],
  [afterPart({ type: "thinking", thinking: "Add.", signature: "s" }), added],
  [afterPart({ type: "thinking", thinking: [{ type: "text", text: "Add." }] }), added],
  [afterPart({ type: "reasoning", text: "Add." }), added],
  [afterPart({ type: "redacted_thinking", data: "x" }), thought({})],
  [thought({ reasoning: "Add.", reasoning_details: [{ type: "reasoning.text", text: "Add." }] }), added],
  [thought({ reasoning_details: [{ type: "reasoning.encrypted", data: "x" }, { summary: "Add." }] }), added],
  [thought({ thinking_blocks: [{ type: "thinking", thinking: "Add." }] }), added],
  [{ functions: [weather] }, { tools: [{ function: weather }], parallel_tool_calls: false }],
  [
    { functions: [weather], function_call: { name: "weather" } },
    { tools: [{ function: weather }], tool_choice: { function: { name: "weather" } } },
  ],
])("%j means %j", (theirs, ours) => {
  expect(parse(theirs).starts).toEqual(parse(ours).starts);
  expect(parse(theirs).headers).toBeUndefined();
});

test.each([
  [{ verbosity: "low", mirostat: 2 }, "verbosity, mirostat"],
  [{ n_predict: "many", think: 3 }, "n_predict, think"],
  [{ nvext: { guided_choice: 5 } }, "nvext.guided_choice"],
  [{ nvext: { ignore_eos: true }, ...format(schema) }, "nvext.ignore_eos"],
])("%j is answered, and the response names what was not applied", async (body, names) => {
  const edge = await stubEdge();
  for (const stream of [false, true]) {
    const response = await edge.chat({ ...body, stream });
    expect([response.status, response.headers.get("x-stator-ignored")]).toEqual([200, names]);
  }
  expect(edge.starts[0].ignoreEos).toBe(false);
});

test("Dynamo's schema yields to ignore_eos, which cannot stand beside one", () => {
  const { starts, headers } = parse({ ignore_eos: true, nvext: { guided_json: schema } });
  expect(starts).toEqual(parse({ ignore_eos: true }).starts);
  expect(headers).toEqual({ "x-stator-ignored": "nvext.guided_json" });
});

test.each([
  [{ repeat_penalty: "high" }, 'repeat_penalty must be a number, got "high"'],
  [{ guided_choice: [] }, "guided_choice must not be empty"],
  [{ guided_json: schema, guided_regex: "a" }, "guided_regex must be absent beside guided_json"],
  [{ structured_outputs: { grammar: "x" } }, "structured_outputs.grammar is not supported"],
  [{ logit_bias: [["Hello", 1]] }, "logit_bias must have token ids as keys"],
  [{ functions: [{ name: 1 }] }, "functions[0].name must be a string"],
  [{ function_call: { name: "a" } }, "function_call needs functions"],
  [{ messages: [{ role: "user", content: [{ type: "thinking", thinking: "" }] }] }, "must be assistant"],
])("%j is refused by name", (body, message) => {
  expect(() => parse(body)).toThrow(message);
});

test.each([
  ["repetition_penalty", { repeat_penalty: 99 }, "repeat_penalty"],
  ["constraint.json_schema", { guided_json: schema }, "guided_json"],
  ["tools[0].name", { functions: [weather] }, "functions[0].name"],
])("the gateway's error for %s is in the client's words", async (field, body, param) => {
  const edge = await stubEdge(() => {
    throw invalid(field, "is wrong", 1);
  });
  expect(await refusal(await edge.chat(body))).toMatchObject({ status: 400, param });
});

const stopped = [{ reasoning: "Hm", text: "a" }, { finish: { ...finish(), stopString: "END" } }];

test.each([
  [{ include_stop_str_in_output: true }, stopped, { content: "aEND", reasoning_content: "Hm" }],
  [{ include_reasoning: false }, stopped, { content: "a" }],
  [{ reasoning: { exclude: true } }, stopped, { content: "a" }],
  [{ guided_choice: ['a"b'] }, [{ text: '"a\\' }, { text: '"b"', finish: finish() }], { content: 'a"b' }],
])("%j shapes the answer", async (body, script, expected) => {
  const edge = await stubEdge(script);
  const { choices } = await (await edge.chat({ ...body, n: 2 })).json();
  for (const { message } of choices) expect(message).toEqual({ role: "assistant", refusal: null, ...expected });
  const chunks = await collect(events(await edge.chat({ ...body, stream: true })));
  expect(chunks.map((chunk) => chunk.choices?.[0].delta.content ?? "").join("")).toBe(expected.content);
});

test("a guided string that is cut anywhere gives the start of its value", () => {
  fc.assert(
    fc.property(fc.string({ unit: "binary-ascii" }), fc.nat(80), (value, length) => {
      const unquote = (text) => unquoteAnswers()({ text, finish: finish() }).text;
      expect(unquote(JSON.stringify(value))).toBe(value);
      expect(value.startsWith(unquote(JSON.stringify(value).slice(0, length)))).toBe(true);
    }),
  );
});

test("functions make a round trip in their own form", async () => {
  const call = { name: "weather", arguments: '{"a":1}' };
  const edge = await stubEdge([
    { toolCalls: [{ index: 0, id: "call_a", name: "weather", arguments: '{"a"' }] },
    { toolCalls: [{ index: 0, arguments: ":1}" }], finish: finish(FinishReason.TOOL_CALLS) },
  ]);
  const [choice] = (await (await edge.chat({ functions: [weather] })).json()).choices;
  expect(choice).toMatchObject({ message: { content: null, function_call: call }, finish_reason: "function_call" });

  const history = [choice.message, { role: "function", name: "weather", content: "Rain" }];
  const chunks = await collect(events(await edge.chat({ functions: [weather], messages: history, stream: true })));
  const pieces = chunks.flatMap((chunk) => chunk.choices?.[0].delta.function_call ?? []);
  expect(pieces).toEqual([{ name: "weather", arguments: '{"a"' }, { arguments: ":1}" }]);
  const [asked, answered] = edge.starts[1].input.value.messages;
  expect(asked.toolCalls).toMatchObject([call]);
  expect(answered).toMatchObject({ role: "tool", content: "Rain", toolCallId: asked.toolCalls[0].id });
});

test("a completion may leave out the tokenizer's special tokens", async () => {
  const edge = await stubEdge();
  for (const body of [{ add_special_tokens: false }, {}]) await edge.complete(body);
  expect(edge.starts.map((start) => start.omitSpecialTokens)).toEqual([true, false]);
});
