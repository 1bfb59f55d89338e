import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import fc from "fast-check";
import { expect, test } from "vitest";
import { measureJson } from "../../src/common/json.js";
import { GenerateRequestSchema, StartSchema } from "../../src/gen/stator/v1/generate_pb.js";
import { costOfJson, costOfProtobuf } from "../../src/request/body-cost.js";
import {
  MAX_BODY_INTEGERS,
  MAX_BODY_OBJECTS,
  MAX_BODY_VALUES,
  MAX_EMBEDDED_VALUES,
} from "../../src/request/request-limits.js";
import { checkPromptScores, checkStart } from "../../src/request/request-rules.js";
import { emptyMessages, field, startOf } from "../support/worst-bodies.js";

const arrayOf = (item, count) => `[${Array(count).fill(item)}]`;
const costOf = (bytes) => costOfProtobuf("the message", GenerateRequestSchema, bytes);

test("JSON is counted as a walk of its parsed value counts it", () => {
  const leaves = (value) => {
    if (typeof value !== "object" || value === null) return [value];
    return [value, ...(Array.isArray(value) ? value : Object.entries(value).flat()).flatMap(leaves)];
  };
  fc.assert(
    fc.property(fc.jsonValue(), fc.constantFrom(0, 2), (value, indent) => {
      const text = JSON.stringify(value, null, indent);
      const all = leaves(JSON.parse(text));
      const integers = all.filter((leaf) => typeof leaf === "number" && /^-?\d+$/.test(String(leaf))).length;
      expect(measureJson(text)).toMatchObject({ integers, values: all.length - integers });
    }),
  );
});

test.each([
  ["[]", MAX_BODY_VALUES - 1, "262144 keys and values other than integers, got 262145"],
  ["0.5", MAX_BODY_VALUES - 1, "262144 keys and values other than integers, got 262145"],
  ['{"a":1}', MAX_BODY_OBJECTS / 2, "120000 objects and keys, got 120002"],
  ["7", MAX_BODY_INTEGERS, "2097152 integers, got 2097153"],
])("a body may have so many of %s and no more", (item, most, rule) => {
  expect(costOfJson("the body", arrayOf(item, most)).weight).toBeGreaterThan(8 * most);
  expect(() => costOfJson("the body", arrayOf(item, most + 1))).toThrow(`the body must have at most ${rule}`);
});

test("protobuf has the same limits, also where a tag gives the wrong wire type", () => {
  expect(costOf(emptyMessages(MAX_BODY_OBJECTS - 3)).weight).toBeGreaterThan(MAX_BODY_OBJECTS);
  expect(() => costOf(emptyMessages(MAX_BODY_OBJECTS))).toThrow("at most 120000 objects");
  expect(() => costOf(emptyMessages(MAX_BODY_VALUES))).toThrow("at most 262144 keys and values");
  expect(() => costOf(startOf(field(5, field(1, Buffer.alloc(MAX_BODY_INTEGERS + 1)))))).toThrow("2097152 integers");
  // The tag says that the start is a number, and the library reads it as a message all the same.
  const disguised = emptyMessages(MAX_BODY_VALUES);
  disguised[0] = 0x08;
  expect(fromBinary(GenerateRequestSchema, disguised).command.value.input.value.messages.length).toBe(MAX_BODY_VALUES);
  expect(() => costOf(disguised)).toThrow("at most 262144 keys and values");
});

test("a long agent's chat is within every limit on values", () => {
  const call = { id: "call", name: "read", arguments: JSON.stringify({ path: "a.ts", from: 1, to: 80 }) };
  const turn = [
    { role: "assistant", toolCalls: [call] },
    { role: "tool", content: "text", toolCallId: "call" },
  ];
  const messages = Array(5000).fill(turn).flat();
  const properties = Object.fromEntries(Array.from({ length: 20 }, (_, key) => [`key${key}`, { type: "string" }]));
  const tools = Array.from({ length: 512 }, (_, at) => ({
    name: `t${at}`,
    parameters: JSON.stringify({ properties }),
  }));
  const start = create(StartSchema, { input: { case: "chat", value: { messages, tools } } });
  const request = create(GenerateRequestSchema, { command: { case: "start", value: start } });
  expect(() => [checkStart(start), costOf(toBinary(GenerateRequestSchema, request))]).not.toThrow();
});

test("an echo may score a long context with one alternative, but not with twenty", () => {
  const echo = (logprobs) => () => checkPromptScores(create(StartSchema, { echo: true, logprobs }), 131_072);
  expect(echo(1)).not.toThrow();
  expect(echo(20)).toThrow(
    "logprobs plus 1, times the 131072 tokens of an echoed prompt, must be at most 262144, got 20",
  );
});

const many = `{"a":${arrayOf("{}", MAX_EMBEDDED_VALUES)}}`;
const half = `{"a":${arrayOf("1", MAX_EMBEDDED_VALUES / 2)}}`;
const calling = (json) => ({ role: "assistant", toolCalls: [{ name: "f", arguments: json }] });
const chat = (value) => ({ input: { case: "chat", value: { messages: [{ role: "user" }], ...value } } });

test.each([
  ["tools", chat({ tools: [{ name: "f", parameters: many }] })],
  ["template_variables", chat({ templateVariables: many })],
  ["messages", chat({ messages: [calling(half), calling(half)] })],
  ["json_schema", { ...chat({}), constraint: { form: { case: "jsonSchema", value: many } } }],
])("the JSON within %s is counted too", (name, start) => {
  expect(() => checkStart(create(StartSchema, start))).toThrow(
    new RegExp(`^${name} must have at most 131072 .*, got 1310`),
  );
});
