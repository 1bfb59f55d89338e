import { afterAll, expect, test } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { record } from "../../support/schemas.js";
import { BYTES, never, taggedForm, Walker } from "./walks.js";

const walker = new Walker(BYTES);
afterAll(() => walker.compiler.close());

const refusal = (code: Code, words: string) => ({
  code,
  field: "json_schema",
  message: expect.stringContaining(words),
});

test.each<[string, object]>([
  ["uniqueItems", { type: "array", uniqueItems: true }],
  ["uniqueItems", { items: { type: "integer", minimum: 0, maximum: 64 }, uniqueItems: true }],
  ["multipleOf", { type: "integer", multipleOf: 99991 }],
  ["not", { not: { items: { type: "string" } } }],
  ["not", { not: { format: "email" } }],
  ["contains", { contains: { const: 1 }, allOf: [{ contains: { const: 2 } }] }],
  ["dependentRequired", { dependentRequired: Object.fromEntries([..."abcdefg"].map((name) => [name, ["z"]])) }],
  ["if", { if: { additionalProperties: false }, else: false }],
  ["patternProperties", { patternProperties: { "\\ba": true } }],
  ["minProperties", { minProperties: 2 }],
  ["unevaluatedProperties", { anyOf: [{ required: ["a"] }], unevaluatedProperties: false }],
  ["unevaluatedItems", { unevaluatedItems: false }],
  ["formatMinimum", { type: "string", format: "date", formatMinimum: "2020-01-01" }],
  ["pattern", { pattern: "(a)\\1" }],
  ["pattern", { pattern: "(?<=a)b" }],
  ["pattern", { pattern: "\\bword" }],
  ["pattern", { pattern: "\\Aword\\Z" }],
  ["oneOf", { oneOf: [{ type: "string" }, { type: "string", title: "Again" }] }],
  ["oneOf", { oneOf: [{ items: { type: "integer" } }, { items: { type: "number" } }] }],
  ["$ref", { $ref: "other.json#/a" }],
  ["$ref", { $ref: "#anchor" }],
  ["const", { const: 2 ** 60 }],
])("%s is refused with its path: %j", async (keyword, schema) => {
  await expect(walker.compile(record({ "a/b": { type: "array", items: schema } }))).rejects.toMatchObject(
    refusal(Code.Unimplemented, `keyword ${keyword} at "#/properties/a~1b/items" is not supported`),
  );
});

test("a property may be named like a keyword", async () => {
  const grammar = await walker.compile('{"properties": {"not": {"const": {"if": 1}}, "__proto__": {"type": "null"}}}');
  expect(await walker.allows(grammar, '{"not": {"if":1}, "__proto__": null}')).toBe(true);
});

test.each<[unknown, string]>([
  ["{", "must be JSON"],
  ["[]", "must be a JSON object"],
  [{ type: "text" }, 'keyword type at "#" must be one or more of'],
  [{ multipleOf: 0 }, "must be a number above 0, got 0"],
  [{ enum: [[1]], minItems: 2 }, "must allow some value"],
  [{ maxLength: -1 }, "must be an integer of 0 or more, got -1"],
  [{ properties: { a: 3 } }, "must lead to a schema, got 3"],
  [{ pattern: "(" }, "must be a regular expression"],
  [{ $ref: "#/$defs/constructor", $defs: {} }, "must point to something"],
  [{ anyOf: [{ $ref: "#" }] }, "must not lead straight back"],
  [{ type: "integer", minimum: 3, maximum: 2 }, "must allow some value"],
  [{ type: "string", pattern: "^a{5}$", maxLength: 4 }, "must allow some value"],
  [record({ again: { $ref: "#" } }), "must allow some value"],
  [{ type: "array", minItems: 1e9 }, "too complex"],
  [{ type: "string", minLength: 1e9 }, "too complex"],
  [{ type: "string", pattern: "a[ab]{20}$" }, "too complex"],
])("%j is invalid", async (schema, words) => {
  await expect(walker.compile(schema)).rejects.toMatchObject(refusal(Code.InvalidArgument, words));
});

test("size and depth have limits", async () => {
  await expect(walker.compile({ title: "x".repeat(2 ** 20) })).rejects.toThrow("must be at most 1048576 bytes");
  await expect(walker.compile(`${'{"items":'.repeat(129)}true${"}".repeat(129)}`)).rejects.toThrow("at most 128 deep");
});

test.each([
  [{ trigger: "<a>", tags: [] }, "tagged.tags must not be empty"],
  [{ tags: [{ jsonSchema: "{}" }] }, "tagged.trigger must not be empty"],
  [{ trigger: "<a>", tags: [{ begin: "<b>", jsonSchema: "{}" }] }, "tagged.tags[0].begin must start with the trigger"],
  [{ trigger: "<a>", tags: [{ begin: "<a>f", jsonSchema: '{"uniqueItems":true}' }] }, 'values (after "<a>f")'],
])("tags %j are refused", async (tagged, words) => {
  await expect(walker.compiler.compile(taggedForm(tagged), never)).rejects.toThrow(words);
});
