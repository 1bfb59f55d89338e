import { afterAll, expect, test } from "vitest";
import { faultIn, record, SCHEMAS } from "../../support/schemas.js";
import { never, realVocabulary, taggedForm, Walker } from "./walks.js";

const { text, vocabulary } = await realVocabulary();
const walker = new Walker(vocabulary, (answer) => text.encodeText(answer));
afterAll(() => walker.compiler.close());

test.each(Object.entries({ ...SCHEMAS, "any object": { type: "object" } }))(
  "random walks under the mask are valid: %s",
  async (name, schema) => {
    // As it reaches the engine's thread.
    const grammar = structuredClone(await walker.compile(schema));
    const answers = new Set<string>();
    for (let seed = 0; seed < 8; seed++) answers.add(await walker.walk(grammar, `${name} ${seed}`));
    for (const answer of answers) expect(faultIn(answer, schema)).toBeUndefined();
    expect(answers.size).toBeGreaterThan(1);
  },
);

test("an object with no other keyword is any object, however it is laid out", async () => {
  const grammar = await walker.compile({ type: "object" });
  const value = { a: [1, -2.5e-7, null, { "": [] }], "é😀": 'x\n"\\\u0001', b: {} };
  for (const indent of [0, 2, 4, "\t"])
    expect(await walker.allows(grammar, JSON.stringify(value, null, indent))).toBe(true);
  expect(await walker.allows(grammar, '{"a": "\\ud83d\\ude00\\u00e9\\/", "b": 1}')).toBe(true);
  const bad = ["[]", '{"a":01}', '{"a":1.}', '{"a":1e999}', '{"a":"\t"}', '{"a":"\\ud83d"}', "{} ", " {}"];
  const padded = ['{"a":[\n\n1]}', '{"a":{  }}', `{\n${" ".repeat(21)}}`];
  for (const answer of [...bad, ...padded]) expect(await walker.allows(grammar, answer), answer).toBe(false);
});

test.each([5, 16, 17, 40, 150])(
  "maxLength %i counts characters, whatever the tokens and escapes",
  async (maxLength) => {
    const grammar = await walker.compile(record({ a: { type: "string", maxLength }, b: { type: "string" } }));
    for (const sample of ["the lighthouse keeper ", 'é"😀\\\n\u0001中']) {
      const characters = Array.from(sample.repeat(300));
      const answer = (length) => JSON.stringify({ a: characters.slice(0, length).join(""), b: sample.repeat(4) });
      expect(await walker.allows(grammar, answer(maxLength))).toBe(true);
      expect(await walker.allows(grammar, answer(maxLength + 1))).toBe(false);
    }
  },
);

test("special tokens are never allowed, and after a stop token only another is", async () => {
  const matcher = await walker.matchers.open(await walker.compile({ type: "string" }));
  const [quote] = await text.encodeText('"');
  expect(matcher.accept(quote)).toBe(true);
  for (const token of [text.tokenId("<|im_start|>"), walker.stop, text.vocabSize, -1]) {
    expect(walker.allowed(matcher)).not.toContain(token);
    expect(matcher.accept(token)).toBe(false);
  }
  expect([quote, walker.stop, walker.stop, quote].map((token) => matcher.accept(token))).toEqual([
    true,
    true,
    true,
    false,
  ]);
  expect(walker.allowed(matcher)).toEqual([walker.stop]);
});

const tag = (name: string, schema: object) => ({
  begin: `<call>${name} `,
  jsonSchema: JSON.stringify(schema),
  end: "</call>",
});
const tags = [
  tag("add", { $defs: { n: { type: "integer" } }, ...record({ n: { $ref: "#/$defs/n" } }) }),
  tag("say", { $defs: { n: { type: "string", maxLength: 20 } }, ...record({ n: { $ref: "#/$defs/n" } }) }),
];
const [add, say] = ['<call>add {"n": 1}</call>', '<call>say {"n": "hello"}</call>'];
const prose = 'I say "this sentence is longer than any limit", a < b. ';

test.each([
  [{}, ["", prose, add, `${prose}${say} and ${prose}${add}.`], []],
  [{ single: true }, ["", prose, prose + say], [`${add}.`, add + say]],
  [{ required: true }, [add, `${say}\n${add}`], ["", prose + add, add + say, `${add}\n`]],
  [{ required: true, single: true }, [add, say], ["", `${add}\n${say}`]],
])("tags with %o", async (options, good, bad) => {
  const grammar = await walker.compiler.compile(taggedForm({ trigger: "<call>", tags, ...options }), never);
  const broken = ["<call>", "<call>sub {}</call>", add.replace("add", "say"), say.replace("hello", "x".repeat(21))];
  for (const answer of good) expect(await walker.allows(grammar, answer), answer).toBe(true);
  for (const answer of [...bad, ...broken]) expect(await walker.allows(grammar, answer), answer).toBe(false);
});

test.each([true, false])("a tag may be a bare call object (required: %s)", async (required) => {
  const call = (name, index) => ({
    type: "object",
    properties: { name: { const: name }, parameters: { $ref: `#/$defs/${index}` } },
    required: ["name", "parameters"],
  });
  const $defs = {
    0: { ...record({ n: { $ref: "#/$defs/0/$defs/n" } }), $defs: { n: { type: "null" } } },
    1: record({}),
  };
  const jsonSchema = JSON.stringify({ anyOf: ["a", "b"].map(call), $defs });
  const trigger = required ? "" : "<|py|>";
  const form = taggedForm({ trigger, tags: [{ begin: trigger, jsonSchema }], required, single: true });
  const grammar = await walker.compiler.compile(form, never);
  expect(await walker.allows(grammar, `${trigger}{"name": "a", "parameters": {"n": null}}`)).toBe(true);
  expect(await walker.allows(grammar, `${trigger}{"name": "b", "parameters": {"n": null}}`)).toBe(false);
});
