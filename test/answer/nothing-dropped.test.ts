import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { writeCalls } from "../../src/answer/call-format.js";
import { FORMATS, formatFieldsOf } from "../../src/answer/formats/table.js";
import { transcode } from "../../src/answer/json-transcoder.js";
import { hermes, modelOf, openThink, parse, parseValues, promptOf } from "../support/chats.js";

const PARAMETERS = { properties: { path: { type: "string" }, id: { type: "integer" }, options: { type: "object" } } };
const tools = [{ name: "save", parameters: JSON.stringify(PARAMETERS) }];
const SAVED = ["save", { path: "a.txt" }];
const CALL = '{"name": "save", "arguments": {"path": "a.txt"}}';
const tagged = (json: string) => `<tool_call>${json}</tool_call>`;
const modelWriting = (name: string) => modelOf("{{ messages[0].content }}", formatFieldsOf(name));

/** A row without an expectation is text, unchanged. */
function reads(model, rows) {
  test.each(rows)("reads %j", (output, expected = { text: output }) => {
    for (const chunks of [[output], [...output]]) {
      const answer = parseValues(promptOf(model, { tools }).parser, chunks);
      expect(answer).toEqual({ text: "", reasoning: "", calls: [], ...expected });
    }
  });
}

describe("arguments in an unexpected place", () => {
  reads(hermes, [
    [tagged('{"name": "save", "args": {"path": "a.txt"}}'), { calls: [SAVED] }],
    [tagged('{"input": {"path": "a.txt"}, "name": "save"}'), { calls: [SAVED] }],
    [tagged('{"name": "save", "args": "{\\"path\\": \\"a.txt\\"}"}'), { calls: [SAVED] }],
    [tagged('{"name": "save", "path": "a.txt", "id": 4}'), { calls: [["save", { path: "a.txt", id: 4 }]] }],
    [tagged('{"name": "save", "options": {"a": 1}}'), { calls: [["save", { options: { a: 1 } }]] }],
    [tagged('{"name": "save", "arguments": ["a.txt"]}'), { calls: [["save", {}]], text: '{"arguments": ["a.txt"]}' }],
    [tagged('{"name": "save", "arguments": "a.txt"}'), { calls: [["save", {}]], text: '{"arguments": "a.txt"}' }],
    [tagged(`${CALL.slice(0, -1)}, "why": "asked"}`), { calls: [SAVED], text: '{"why": "asked"}' }],
    [tagged(`[${CALL}, ${CALL}]`), { calls: [SAVED, SAVED] }],
  ]);
});

describe("a block of reasoning that is never closed", () => {
  reads(hermes, [
    [`<think>Save it.\n${tagged(CALL)}\n${tagged(CALL)}`, { reasoning: "Save it.", calls: [SAVED, SAVED] }],
    ["<think>Use <tool_call>{ like so", { reasoning: "Use <tool_call>{ like so" }],
  ]);
  reads(openThink, [[`Save it.${tagged(CALL)}`, { reasoning: "Save it.", calls: [SAVED] }]]);
  reads(modelWriting("mistral"), [
    ['[THINK]Save it.[TOOL_CALLS]save[ARGS]{"path": "a.txt"}', { reasoning: "Save it.", calls: [SAVED] }],
  ]);

  test("keeps a call as reasoning if the answer was cut, since the model may only have thought of it", () => {
    const answer = parse(promptOf(openThink, { tools }).parser, [tagged(CALL)], true);
    expect(answer).toEqual({ text: "", reasoning: tagged(CALL), calls: [] });
  });
});

describe("arguments that are not quite JSON", () => {
  const rows = [
    ['{"path": "a\n\tb"}', { path: "a\n\tb" }],
    ['{"path": "C:\\Users\\x \\\' \\u12"}', { path: "C:\\Users\\x ' \\u12" }],
    ['{"path": "say "hi" now"}', { path: 'say "hi" now' }],
    ["{'path': 'it\\'s', 'a': None, b: True,}", { path: "it's", a: null, b: true }],
    ['{"a": [1, 2,, ] "b": Oslo}', { a: [1, 2], b: "Oslo" }],
    ['{"a": [1, {"b": ]}', { a: [1, { b: null }] }],
  ];
  reads(
    hermes,
    rows.map(([json, values]) => [tagged(`{"name": "save", "arguments": ${json}}`), { calls: [["save", values]] }]),
  );

  test("valid JSON is left as it was written", () => {
    fc.assert(
      fc.property(fc.jsonValue({ stringUnit: "grapheme" }), fc.constantFrom(0, 2), (value, indent) => {
        expect(transcode(JSON.stringify(value, null, indent))).toBe(JSON.stringify(value, null, indent));
      }),
    );
  });
});

describe("a call without its markers", () => {
  reads(hermes, [
    [` ${CALL}`, { calls: [SAVED] }],
    ['{"name": "save", "args": {"path": "a.txt"}}', { calls: [SAVED] }],
    ['{"name": "load", "arguments": {}}'],
    ['{"name": "save", "description": "Saves a file"}'],
  ]);
  reads(modelWriting("qwen-xml"), [
    [CALL, { calls: [SAVED] }],
    ["<function=save>\n<parameter=path>\na.txt\n</function>\n</tool_call>", { calls: [SAVED] }],
  ]);
  reads(modelWriting("pythonic"), [['[save(path="a.txt")]', { calls: [SAVED] }], ["[print(1)]"]]);
});

describe("Harmony's channels", () => {
  const NEXT = "<|end|><|start|>assistant";
  const thought = `<|channel|>analysis<|message|>Greet.${NEXT}`;
  const call = '<|channel|>commentary to=functions.save <|constrain|>json<|message|>{"path": "a.txt"}';
  reads(modelWriting("harmony"), [
    [`${thought}<|channel|>final<|message|>Hello!`, { reasoning: "Greet.", text: "Hello!" }],
    [
      `${thought}<|channel|>commentary<|message|>Wait.${NEXT}${call}`,
      { reasoning: "Greet.", text: "Wait.", calls: [SAVED] },
    ],
    ['<|channel|>analysis to=functions.save code<|message|>{"path": "a.txt"}<|call|>', { calls: [SAVED] }],
  ]);
});

describe("arguments in tags", () => {
  const call = (key, value) => `<tool_call>save<arg_key>${key}</arg_key><arg_value>${value}</arg_value></tool_call>`;
  reads(
    modelWriting("glm-4.7"),
    [
      ["path", "12", "12"],
      ["path", "a</arg_value>b</tool_call>c", "a</arg_value>b</tool_call>c"],
      ["id", "12", 12],
      ["id", "twelve", "twelve"],
      ["options", "{'a': None}", { a: null }],
      ["unknown", "[1, 'a']", [1, "a"]],
      ["unknown", "[draft]", "[draft]"],
    ].map(([key, value, expected]) => [call(key, value), { calls: [["save", { [key]: expected }]] }]),
  );
});

test.each(FORMATS)("a damaged $name answer has valid arguments, in any chunking", (format) => {
  const model = modelWriting(format.name);
  const members = [
    ["path", '"a b"'],
    ["options", '{"c": [1, null]}'],
  ];
  const call = { name: "save", json: '{"path": "a b", "options": {"c": [1, null]}}', members };
  const { open, close } = format.reasoning ?? { open: "<think>", close: "</think>" };
  const whole = `${open}A${close}${format.text?.open[0] ?? ""}B\n${writeCalls(format, [call, call])}`;
  const place = fc.nat(whole.length);
  const edit = fc.tuple(
    place,
    fc.nat(12),
    fc.oneof(
      fc.constantFrom(..."\"'\\{}[](),:=< \n", ""),
      place.map((at) => whole.slice(at, at + 20)),
    ),
  );
  fc.assert(
    fc.property(fc.array(edit, { maxLength: 4 }), place, fc.boolean(), (edits, lost, wasCut) => {
      const edited = edits.reduce(
        (text, [at, length, put]) => text.slice(0, at) + put + text.slice(at + length),
        whole,
      );
      const output = edited.slice(0, whole.length - (lost % 2 ? lost : 0));
      const read = (chunks) => parse(promptOf(model, { tools }).parser, chunks, wasCut);
      const answer = read([output]);
      expect(read([...output]), output).toEqual(answer);
      if (!wasCut) for (const [, json] of answer.calls) expect(JSON.parse(json), output).toBeTypeOf("object");
    }),
    { numRuns: 200 },
  );
});
