import { describe, expect, test } from "vitest";
import { hermes, llama3, openThink, parse, promptOf, schemaConstraint, TOOLS } from "../support/chats.js";

const OSLO = '{"city": "Oslo"}';
const WEATHER = ["weather", OSLO];
const CLOCK = ["clock", "{}"];
const tagged = (json: string) => `<tool_call>\n${json}\n</tool_call>`;
const CALL = `{"name": "weather", "arguments": ${OSLO}}`;
const BARE = `{"name": "weather", "parameters": ${OSLO}}`;

/** Each row is an output and what it holds. A row without that is text, unchanged. */
function reads(newParser, rows) {
  test.each(rows)("reads %j", (output, { wasCut = false, ...expected } = { text: output }) => {
    for (const chunks of [[output], [...output]]) {
      expect(parse(newParser(), chunks, wasCut)).toEqual({ text: "", reasoning: "", calls: [], ...expected });
    }
  });
}

describe("without tools", () => {
  reads(
    () => promptOf(hermes).parser,
    [
      ["\n<think>\nA\n\nB\n</think>\n\nC\n", { reasoning: "A\n\nB", text: "C\n" }],
      ["<think>\n\n</think>\n\nC", { text: "C" }],
      ["<think>A </thi", { reasoning: "A </thi", wasCut: true }],
      [" \n A <think>B</think> "],
      [" <thin"],
      [tagged(CALL)],
    ],
  );

  test("holds nothing back once the answer is text", () => {
    const { parser } = promptOf(hermes);
    expect(["A", " ", "<", "\n"].map((text) => parser.push(text).take().text)).toEqual(["A", " ", "<", "\n"]);
  });
});

describe("in a block that the prompt opened", () => {
  reads(
    () => promptOf(openThink, { tools: TOOLS }).parser,
    [
      ["A\n</think>\n\nB", { reasoning: "A", text: "B" }],
      ["<think>\nA</think>B", { reasoning: "A", text: "B" }],
      ["<th", { reasoning: "<th" }],
      [`${tagged(CALL)}</think>${tagged(CALL)}`, { reasoning: tagged(CALL), calls: [WEATHER] }],
    ],
  );
});

describe("Hermes", () => {
  const newParser = (chat = {}) => promptOf(hermes, { tools: TOOLS, ...chat }).parser;
  reads(newParser, [
    [`\n${tagged(CALL)}\n${tagged('{"name": "clock"}')}\n`, { calls: [WEATHER, CLOCK] }],
    [`<think>A</think>\n\nB\n${tagged(CALL)}\nC`, { reasoning: "A", text: "B\nC", calls: [WEATHER] }],
    [tagged(`{"arguments": ${OSLO}, "id": 7, "name": "weather"}`), { calls: [WEATHER] }],
    [tagged(`{"name": "weather", "arguments": ${JSON.stringify(OSLO)}}`), { calls: [WEATHER] }],
    [tagged('{"name": "clock", "arguments": null}'), { calls: [CLOCK] }],
    [tagged('{"name": "clock", "arguments": ""}'), { calls: [CLOCK] }],
    [
      tagged('{"name": "new", "arguments": {"a": "</tool_call>\\"}"}}'),
      { calls: [["new", '{"a": "</tool_call>\\"}"}']] },
    ],
    [tagged(CALL.slice(0, -1)), { calls: [WEATHER] }],
    [tagged(`${CALL}}`), { calls: [WEATHER] }],
    [`<tool_call>${CALL}<tool_call>${CALL}`, { calls: [WEATHER, WEATHER] }],
    [`<tool_call>${tagged(CALL)}`, { text: "<tool_call>", calls: [WEATHER] }],
    ['<tool_call>{"name": "weather", "arguments": {"ci', { calls: [["weather", '{"ci']], wasCut: true }],
    ['<tool_call>{"name": "weather", ', { calls: [["weather", ""]], wasCut: true }],
    ['<tool_call>{"name": "clock"', { calls: [CLOCK] }],
    ['A\n<tool_call>\n{"name": "wea'],
    [tagged("{'name': 'clock'}")],
    [tagged('{"name": 7}')],
    [tagged(`{"arguments": ${OSLO}}`)],
    [`a < b \n${CALL} <tool_`],
  ]);

  test("gives the name first, and then the arguments as they come", () => {
    const parser = newParser();
    const chunks = ['<tool_call>{"name": "weather"', ', "arguments": {"ci', 'ty": 1}}', "</tool_call>"];
    expect(chunks.map((chunk) => parser.push(chunk).take().toolCalls ?? [])).toEqual([
      [{ index: 0, name: "weather", arguments: "" }],
      [{ index: 0, arguments: '{"ci' }],
      [{ index: 0, arguments: 'ty": 1}' }],
      [],
    ]);
  });

  test("never splits a character that arguments in a string spell as two escapes", () => {
    const parser = newParser();
    parser.push('<tool_call>{"name": "weather", "arguments": "');
    const pieces = [...'{\\"a\\": \\"\\ud83d\\udc4b\\"}"}'].flatMap((unit) => parser.push(unit).take().toolCalls ?? []);
    expect(pieces).toEqual([{ index: 0, arguments: '{"a": "👋"}' }]);
  });

  test("is complete after one call, if that is all that it may have", () => {
    const parser = newParser({ singleToolCall: true });
    parser.push(`<tool_call>${CALL.slice(0, -1)}`);
    expect(parser.isComplete).toBe(false);
    expect(parser.push(`}</tool_call>${tagged(CALL)}`).takeAll()).toEqual([{ text: "" }]);
    expect(parser).toMatchObject({ isComplete: true, toolCallCount: 1 });
  });

  test.each([
    ["white space", "", " ", 1000],
    ["a call with no name", '<tool_call>{"arguments": {"a": "', "x", 2 ** 20 + 1000],
  ])("does not hold %s without end", (_, start, unit, count) => {
    const output = start + unit.repeat(count);
    expect(newParser().push(output).take().text.length).toBeGreaterThanOrEqual(output.length - 256);
  });
});

describe("Llama 3", () => {
  reads(
    () => promptOf(llama3, { tools: TOOLS }).parser,
    [
      [BARE, { calls: [WEATHER] }],
      [`<|python_tag|>${CALL}`, { calls: [WEATHER] }],
      [`${BARE}; {"type": "function", "name": "clock"}\n<|python_tag|>${BARE};`, { calls: [WEATHER, CLOCK, WEATHER] }],
      [`{"parameters": ${OSLO}, "name": "weather"}`, { calls: [WEATHER] }],
      [`A:\n\n${BARE}\nB`, { text: "A:\nB", calls: [WEATHER] }],
      [`A<|python_tag|>${BARE}`, { text: "A", calls: [WEATHER] }],
      ['{"name": "Ann", "parameters": {}}'],
      ['{"age": 3, "name": "clock"}'],
      [`[\n  ${BARE}\n]`],
      ["<|python_tag|>print(1)\n{"],
    ],
  );
});

describe("with tools and a schema", () => {
  reads(
    () => promptOf(hermes, { tools: TOOLS }, schemaConstraint({})).parser,
    [
      [CALL, { calls: [WEATHER] }],
      ['{"name": "clock"}'],
      ['{"name": "clock", "age": 3}'],
      ['{"name": "clock", "arguments": "many"}'],
      [`{"a": "<tool_call>", "b":\n${CALL}}`],
    ],
  );
});

describe("with a schema alone", () => {
  reads(() => promptOf(hermes, {}, schemaConstraint({})).parser, [[` ${CALL}\n`], ['"<think>A</think>"']]);
});
