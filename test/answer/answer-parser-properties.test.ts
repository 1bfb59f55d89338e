import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { hermes, llama3, openThink, parse, promptOf, schemaConstraint, TOOLS } from "../support/chats.js";

const MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>"];
const FRAGMENTS = [
  ...MARKERS.flatMap((marker) => [marker, marker.slice(0, 4), marker.slice(4)]),
  ...'{}[]":,;\\< \n7a👋',
  ...['{"name": "clock"', '"name":', '"weather"', ', "arguments": ', '"parameters":', "null", "\\ud83d", "\\u0"],
  ...[
    '<tool_call>{"name":"weather","arguments":',
    '\n{"name":"weather","arguments":',
    " ".repeat(130),
    "\n".repeat(255),
  ],
];
const junk = fc.array(fc.constantFrom(...FRAGMENTS), { maxLength: 25, size: "max" }).map((parts) => parts.join(""));
const space = fc.constantFrom("", " ", "\n", "\n\n");
const words = fc.stringMatching(/^([a-z][a-z <>{\n]{0,20}[a-z])?$/).filter((text) => !text.includes("\n{"));
const sizes = fc.array(fc.integer({ min: 1, max: 12 }), { minLength: 1 });

const call = fc.record({
  name: fc.constantFrom("weather", "clock"),
  values: fc.dictionary(fc.string(), fc.oneof(junk, fc.jsonValue({ maxDepth: 2 })), { maxKeys: 3 }),
  indent: fc.constantFrom(0, 2),
  key: fc.constantFrom("arguments", "parameters"),
  isNameFirst: fc.boolean(),
  isString: fc.boolean(),
  gap: space,
});

/** An output in one of the formats, and the values that it was made of. */
function wellFormed(wrap: (json: string, gap: string) => string) {
  const parts = { reasoning: fc.option(words), text: words, calls: fc.array(call, { maxLength: 3 }), gap: space };
  return fc.record(parts).map(({ reasoning, text, calls, gap }) => {
    const jsons = calls.map(({ values, indent }) => JSON.stringify(values, null, indent));
    const written = calls.map(({ name, key, isNameFirst, isString, gap }, index) => {
      const members = [
        `"name":${gap}"${name}"`,
        `"${key}":${gap}${isString ? JSON.stringify(jsons[index]) : jsons[index]}`,
      ];
      return wrap(`{${(isNameFirst ? members : members.reverse()).join(`,${gap}`)}${gap}}`, gap);
    });
    const block = reasoning === null ? "" : `${gap}<think>${gap}${reasoning}${gap}</think>${gap}`;
    const expected = { reasoning: reasoning ?? "", text, calls: calls.map(({ name }, index) => [name, jsons[index]]) };
    return { output: block + text + written.join(""), expected };
  });
}

const tagged = wellFormed((json, gap) => `${gap}<tool_call>${gap}${json}${gap}</tool_call>`);
const bare = wellFormed((json, gap) => (gap === "" ? `<|python_tag|>${json};` : `${gap}\n${json}`));

function chunked(text: string, chunkSizes: number[]): string[] {
  const characters = [...text];
  const chunks = [];
  while (characters.length > 0)
    chunks.push(characters.splice(0, chunkSizes[chunks.length % chunkSizes.length]).join(""));
  return chunks;
}

describe.each([
  ["no tools", hermes, {}],
  ["Hermes", hermes, { tools: TOOLS }],
  ["a single Hermes call", hermes, { tools: TOOLS, singleToolCall: true }],
  ["an open think block", openThink, { tools: TOOLS }],
  ["Llama 3", llama3, { tools: TOOLS }],
  ["tools and a schema", hermes, { tools: TOOLS }, schemaConstraint({})],
])("with %s", (_, model, chat, constraint = undefined) => {
  test("any chunking of any output gives the same answer", () => {
    const whole = fc.oneof(tagged, bare).map(({ output }) => output);
    const cut = fc.tuple(whole, fc.nat(), fc.oneof(fc.constant(""), junk));
    const outputs = fc.oneof(
      junk,
      whole,
      cut.map(([text, at, tail]) => text.slice(0, at % (text.length + 1)) + tail),
    );
    const read = (chunks, wasCut) => parse(promptOf(model, chat, constraint).parser, chunks, wasCut);
    fc.assert(
      fc.property(outputs, sizes, fc.boolean(), (output, chunkSizes, wasCut) => {
        const expected = read([output], wasCut);
        expect(read(chunked(output, chunkSizes), wasCut)).toEqual(expected);
        expect(read([...output], wasCut)).toEqual(expected);
      }),
      { numRuns: 300 },
    );
  });
});

describe.each([
  ["Hermes", hermes, tagged],
  ["Llama 3", llama3, bare],
])("%s", (_, model, answers) => {
  const read = (chunks, wasCut = false) => parse(promptOf(model, { tools: TOOLS }).parser, chunks, wasCut);

  test("gives back the values that an output was made of", () => {
    fc.assert(
      fc.property(answers, sizes, ({ output, expected }, chunkSizes) => {
        expect(read(chunked(output, chunkSizes))).toEqual(expected);
      }),
    );
  });

  test("gives the start of each call of an output that was cut", () => {
    fc.assert(
      fc.property(answers, fc.nat(), ({ output, expected }, at) => {
        for (const [index, [name, json]] of read([output.slice(0, at % (output.length + 1))], true).calls.entries()) {
          expect([name, json]).toEqual([expected.calls[index][0], expected.calls[index][1].slice(0, json.length)]);
        }
      }),
    );
  });

  test("loses nothing of an output that has no call and no think block", () => {
    fc.assert(
      fc.property(junk, sizes, (output, chunkSizes) => {
        const { text, calls } = read(chunked(output, chunkSizes));
        fc.pre(calls.length === 0 && !output.trimStart().startsWith("<think>"));
        expect(text).toBe(output);
      }),
    );
  });
});
