import { afterAll, expect, test } from "vitest";
import { ToolChoice } from "../../src/gen/stator/v1/generate_pb.js";
import { argumentsSchema, looserChat } from "../../src/prompt/call-schemas.js";
import { BYTES, never, Walker } from "../engine/grammar/walks.js";
import { llama3, promptOf } from "../support/chats.js";
import { record } from "../support/schemas.js";

const walker = new Walker(BYTES);
afterAll(() => walker.compiler.close());

const toolOf = (schema: object, strict = false) => ({ name: "f", parameters: JSON.stringify(schema), strict });
const FIVES = { type: "integer", multipleOf: 5 };
const text = { type: "string" };

test.each<[object, unknown, unknown]>([
  [{ type: "array", items: text, uniqueItems: true }, ["a", "b"], [1]],
  [{ type: "integer", multipleOf: 99991, minimum: 0 }, 99991, -99991],
  [{ ...text, pattern: "\\bword", maxLength: 4 }, "word", "words"],
  [{ ...text, pattern: "(?P<name>a)" }, "a", 1],
  [{ ...text, pattern: "a[ab]{20}$" }, "a".repeat(21), 1],
  [{ ...text, minLength: 1e9 }, "", 1],
  [{ ...text, format: "date", formatMinimum: "2020-01-01" }, "2024-01-01", "today"],
  [
    {
      oneOf: [
        { type: "array", items: text },
        { type: "array", items: FIVES },
      ],
    },
    [5],
    [4],
  ],
  [{ type: "array", not: { items: text } }, [1], 1],
  [{ type: "object", minProperties: 2, additionalProperties: text }, { a: "", b: "" }, { a: 1 }],
  [{ type: "object", patternProperties: { "\\ba": text }, additionalProperties: false }, { a: "" }, 1],
  [{ ...text, $ref: "https://example.com/schema.json" }, "", 1],
  [{ ...text, $ref: "#/$defs/missing" }, "", 1],
  [{ ...text, allOf: [{ $ref: "#/properties/hard" }] }, "", 1],
  [{ type: "str", required: true, enum: [], maxLength: 1, minimum: null }, "a", "ab"],
  [{ type: "object", properties: { a: "string" }, additionalProperties: false }, { a: "" }, { b: "" }],
  [{ ...text, not: { pattern: "\\bword" } }, "", 1],
  [{ ...text, not: { $ref: "other.json" } }, "", 1],
  [{ type: ["string", "null"], oneOf: [text, { $ref: "other.json" }] }, "", 1],
  [{ type: "integer", const: 2 ** 60 }, 1, ""],
])("%j is refused only if strict, and the rest is enforced", async (hard, good, bad) => {
  const schema = record({ hard, easy: FIVES });
  await expect(walker.compile(argumentsSchema(toolOf(schema, true)))).rejects.toMatchObject({ field: "json_schema" });
  const grammar = await walker.compile(argumentsSchema(toolOf(schema)));
  const allows = (hard, easy) => walker.allows(grammar, JSON.stringify({ hard, easy }));
  expect([await allows(good, 10), await allows(bad, 10), await allows(good, 11)]).toEqual([true, false, false]);
});

test("references hold wherever they lead, in a schema that also has a strict tool", async () => {
  const tags = { type: "array", items: text, uniqueItems: true };
  const schema = {
    properties: { a: { $ref: "#/components/tags" }, b: { oneOf: [FIVES] }, c: { $ref: "#/properties/b/oneOf/0" } },
    components: { tags },
  };
  const tools = [toolOf(schema), { ...toolOf(record({ n: FIVES }), true), name: "g" }];
  const { constraint, looserConstraint } = promptOf(llama3, { tools, toolChoice: ToolChoice.REQUIRED });
  const calls = [
    ["f", { a: ["x"], b: 5, c: 5 }],
    ["f", { c: "" }],
    ["f", { c: 4 }],
    ["g", { n: 4 }],
  ];
  const allowed = async ({ form }) => {
    const grammar = await walker.compiler.compile(form, never);
    return Promise.all(calls.map(([name, parameters]) => walker.allows(grammar, JSON.stringify({ name, parameters }))));
  };
  expect(await allowed(constraint)).toEqual([true, false, false, false]);
  expect(await allowed(looserConstraint(0))).toEqual([true, false, true, false]);
  expect(await allowed(looserConstraint(4))).toEqual([true, true, true, false]);
  expect(looserConstraint(5)).toBeUndefined();
});

test("the first looser schema says what it can in common keywords", () => {
  const schema = record({
    map: { patternProperties: { "^a": text }, additionalProperties: false },
    either: { oneOf: [FIVES, { format: "colour", pattern: "^a$" }, { format: "date", pattern: "\\b" }] },
  });
  const [{ parameters }] = looserChat({ tools: [toolOf(schema)] }, 0).tools;
  expect(JSON.parse(parameters, (key, value) => (key === "x-best-effort" ? undefined : value))).toEqual(
    record({
      map: { additionalProperties: { anyOf: [text] } },
      either: { anyOf: [{ type: "integer" }, { pattern: "^a$" }, { format: "date" }] },
    }),
  );
});

test("references to schemas inside one another do not multiply a schema", () => {
  let nested: object = { enum: Array.from({ length: 5000 }, (_, index) => index) };
  for (let depth = 0; depth < 50; depth++) nested = { items: nested };
  const anyOf = Array.from({ length: 50 }, (_, depth) => ({ $ref: `#/properties/a${"/items".repeat(depth)}` }));
  const tool = toolOf(record({ a: nested, b: { anyOf } }));
  expect(JSON.stringify(argumentsSchema(tool)).length).toBeLessThan(2 * tool.parameters.length);
});
