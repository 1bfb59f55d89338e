import fc from "fast-check";
import { afterAll, expect, test } from "vitest";
import { faultIn, record } from "../../support/schemas.js";
import { checksWith } from "./checks.js";
import { BYTES, Walker } from "./walks.js";

const walker = new Walker(BYTES);
afterAll(() => walker.compiler.close());
const { expectValidWalks, expectToAgreeWithAjv } = checksWith(walker);

const digit = { type: "integer", minimum: 0, maximum: 9 };
const flag = { type: "boolean" };
const abc = { type: "object", properties: { a: digit, b: digit, c: digit } };
const SUBSETS = [
  {},
  { a: 1 },
  { b: 2 },
  { c: 3 },
  { a: 1, b: 2 },
  { a: 1, c: 3 },
  { b: 2, c: 3 },
  { a: 1, b: 2, c: 3 },
];
const LISTS = [[], [1], [2], [1, 1], [1, 2], [2, 1], [3, 1, 2], [1, 2, 1], [1, 1, 1]];
const SCALARS = [null, true, false, 0, 1, -2, 2.5, 5, "", "a", "ab", "b"];
// biome-ignore lint/suspicious/noThenProperty: it is a keyword of JSON Schema
const condition = (test: object, holds: object, fails: object = {}) => ({ if: test, then: holds, else: fails });

test.each<[object, unknown[]]>([
  [{ type: "integer", multipleOf: 5, minimum: 0, maximum: 60 }, [-5, 0, 5, 7, 60, 65]],
  [{ type: "integer", multipleOf: 3600 }, [0, 360, 3600, -172800, 3601]],
  [{ type: "integer", multipleOf: 1e9 }, [0, 1e8, 1e9, 21e9]],
  [{ type: "integer", multipleOf: 2.5 }, [0, 2, 5, 2.5]],
  [{ type: "number", multipleOf: 0.5 }, [0, 0.5, -1.5, 0.25, 7, 7.1]],
  [{ type: "number", multipleOf: 0.01, minimum: 0, maximum: 1e6 }, [0.07, 19.99, 0.001, 1.005, 3]],
  [{ type: "integer", allOf: [{ multipleOf: 4 }, { multipleOf: 6 }] }, [4, 6, 12, 24]],
  [{ enum: [0.3, 0.35, 2], multipleOf: 0.1 }, [0.3, 0.35, 2]],
  [{ type: "string", format: "colour", maxLength: 3 }, ["red", "blue"]],
  [{ ...abc, minProperties: 2 }, SUBSETS],
  [{ ...abc, minProperties: 1, maxProperties: 2, required: ["c"] }, SUBSETS],
  [{ type: "object", additionalProperties: digit, minProperties: 1, maxProperties: 2 }, SUBSETS],
  [{ type: "object", propertyNames: { enum: ["a", "b"] }, additionalProperties: digit, minProperties: 2 }, SUBSETS],
  [{ ...abc, dependentRequired: { a: ["b"], c: ["a"] } }, SUBSETS],
  [{ ...abc, dependentSchemas: { a: { not: { required: ["c"] } } } }, SUBSETS],
  [{ ...abc, dependencies: { a: ["b"], b: { required: ["c"] } } }, SUBSETS],
  [{ ...abc, oneOf: [{ required: ["a"] }, { required: ["b"] }] }, SUBSETS],
  [{ ...abc, not: { required: ["a", "b"] } }, SUBSETS],
  [
    { ...abc, ...condition({ properties: { a: { const: 1 } } }, { required: ["b"] }, { required: ["c"] }) },
    [...SUBSETS, { a: 2, c: 1 }, { a: 2 }],
  ],
  [
    { type: "object", allOf: [{ properties: { a: digit } }], properties: { b: digit }, unevaluatedProperties: false },
    [{ b: 1, a: 1 }, { c: 1 }],
  ],
  [
    {
      type: "object",
      properties: { x1: digit },
      patternProperties: { "^x": { type: "integer", minimum: 5, maximum: 20 }, "^.?y": digit },
      additionalProperties: false,
    },
    [{ x1: 4 }, { x1: 5, x: 20 }, { xy: 20 }, { xy: 7 }, { y: 0 }, { z: 1 }],
  ],
  [
    { type: "object", patternProperties: { "^\\d+$": flag }, additionalProperties: digit },
    [{ 1: true, a: 1 }, { 1: 1 }, { a: true }],
  ],
  [{ type: "array", items: { enum: [1, 2, 3] }, uniqueItems: true }, LISTS],
  [
    { type: "array", items: { type: "integer", minimum: 1, maximum: 3 }, uniqueItems: true, minItems: 1, maxItems: 2 },
    LISTS,
  ],
  [
    { type: "array", items: { type: "integer", minimum: 1, maximum: 31 }, uniqueItems: true },
    [
      [1, 15, 31],
      [2, 2],
    ],
  ],
  [{ type: "array", items: digit, contains: { const: 1 }, maxItems: 3 }, LISTS],
  [{ type: "array", items: digit, contains: { const: 1 }, minContains: 2, maxContains: 2, maxItems: 4 }, LISTS],
  [
    { enum: [[1], [1, 1], [1, 2], { a: 1 }, { b: 2 }], minItems: 2, uniqueItems: true, required: ["a"] },
    [...LISTS, ...SUBSETS],
  ],
  [{ type: ["string", "number", "boolean"], maxLength: 3, not: { enum: ["a", 1, -2, true] } }, SCALARS],
  [{ oneOf: [{ type: "integer" }, { type: "number" }] }, SCALARS],
])("%j", (schema, values) => expectToAgreeWithAjv(schema, values, 6));

test("numbers keep to any multipleOf", async () => {
  const digits = fc.constantFrom(1, 2, 3, 5, 7, 12, 25, 60, 100, 250);
  const places = fc.integer({ min: 0, max: 3 });
  const samples = fc.array(fc.integer({ min: -40, max: 40 }), { minLength: 4, maxLength: 4 });
  await fc.assert(
    fc.asyncProperty(digits, places, samples, async (digits, places, samples) => {
      const decimal = (units: number) => Number(`${units}e-${places + 1}`);
      const schema = { type: "number", multipleOf: decimal(digits * 10), minimum: -900, maximum: 1e4 };
      const values = samples.flatMap((times) => [0, 1, 10].map((off) => decimal(times * digits * 10 + off)));
      await expectToAgreeWithAjv(schema, values, 4);
    }),
    { numRuns: 12, seed: 15 },
  );
});

test("any logic over simple schemas agrees with Ajv", async () => {
  const scalar = fc.constantFrom<object>(
    { type: "integer" },
    { type: ["string", "null"] },
    { enum: [1, "a", true] },
    { minimum: 1 },
    { multipleOf: 5 },
    { minLength: 2 },
    { pattern: "^a" },
  );
  const member = fc.constantFrom<object>(
    { required: ["a"] },
    { required: ["b", "c"] },
    { properties: { b: { const: 2 } } },
    { properties: { a: { maximum: 0 } } },
    { maxProperties: 1 },
    { dependentRequired: { c: ["a"] } },
  );
  const logicOf = (leaf) =>
    fc.oneof(
      leaf.map((not) => ({ not })),
      fc.tuple(leaf, leaf).map((anyOf) => ({ not: { anyOf } })),
      fc.tuple(leaf, leaf).map(([a, not]) => ({ not: { allOf: [a, { not }] } })),
      fc.tuple(leaf, leaf, leaf).map(([a, b, c]) => condition(a, b, c)),
    );
  const cases = fc.oneof(
    logicOf(scalar).map((logic) => [
      { type: ["null", "boolean", "number", "string"], maxLength: 4, ...logic },
      SCALARS,
    ]),
    logicOf(member).map((logic) => [{ ...abc, ...logic }, SUBSETS]),
  );
  await fc.assert(
    fc.asyncProperty(cases, async ([schema, values]) => {
      fc.pre(values.some((value) => !faultIn(JSON.stringify(value), schema)));
      await expectToAgreeWithAjv(schema, values, 4);
    }),
    { numRuns: 30, seed: 15 },
  );
});

test("conditions on one tag do not multiply", async () => {
  const kinds = [..."abcdefghijklmnop"];
  const allOf = kinds.map((kind, size) =>
    condition({ properties: { kind: { const: kind } } }, { properties: { size: { const: size } } }),
  );
  await expectValidWalks({ ...record({ kind: { enum: kinds }, size: { type: "integer" } }), allOf }, 6);
});

test("a multiple may end in zeros", async () => {
  const grammar = await walker.compile({ type: "number", multipleOf: 0.5 });
  expect([await walker.allows(grammar, "1.50"), await walker.allows(grammar, "1.501")]).toEqual([true, false]);
});
