import fc from "fast-check";
import { zodResponseFormat } from "openai/helpers/zod";
import { afterAll, expect, test } from "vitest";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import { FORMAT_PATTERNS } from "../../../src/engine/grammar/string-formats.js";
import { record, SCHEMAS } from "../../support/schemas.js";
import { checksWith } from "./checks.js";
import { BYTES, Walker } from "./walks.js";

const walker = new Walker(BYTES);
afterAll(() => walker.compiler.close());
const { expectValidWalks, expectToAgreeWithAjv } = checksWith(walker);

test.each(Object.entries(SCHEMAS))("walks by single bytes are valid: %s", async (_name, schema) => {
  await expectValidWalks(schema);
});

test.each([...FORMAT_PATTERNS.keys()])("format %s", async (format) => {
  await expectValidWalks({ type: "string", format, maxLength: 45 });
});

const integer = { type: "integer" };
test.each<[object, unknown[]]>([
  [{ type: "string", format: "date" }, ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "2024-04-31"]],
  [{ type: "string", enum: ["a", "bb", "cc", 1], minLength: 2, pattern: "b|a" }, ["a", "bb", "cc", 1]],
  [{ enum: [1, 2, 3], exclusiveMinimum: 1, maximum: 2 }, [1, 2, 3]],
  [{ type: "string", minLength: 20, maxLength: 24 }, [19, 20, 24, 25].map((length) => "é".repeat(length))],
  [{ type: "object", required: ["z"], additionalProperties: integer }, [{}, { z: 1 }, { z: "" }, { z: 1, y: 2 }]],
  [{ properties: { a: { type: "null" } }, additionalProperties: integer }, [{ a: 1 }, { a: null, ab: 1 }, { b: "" }]],
  [{ type: "object", propertyNames: { pattern: "^[ab]$" }, additionalProperties: integer }, [{ a: 1 }, { c: 1 }]],
  [{ properties: { a: false, b: { not: {} }, c: true } }, [{ a: 1 }, { b: 1 }, { c: [] }, {}]],
  [
    { prefixItems: [integer, { type: "null" }], items: { const: 7 }, maxItems: 3 },
    [[], [1], [1, 1], [1, null, 7], [1, null, 7, 7]],
  ],
  [{ type: "array", minItems: 2, items: integer }, [[1], [1, 2], [1, 2, 3]]],
  [{ ...record({ next: { anyOf: [{ $ref: "#" }, { type: "null" }] } }) }, [{ next: { next: null } }, { next: {} }]],
  [
    { type: "object", properties: { a: integer, b: integer }, anyOf: [{ required: ["a"] }, { required: ["b"] }] },
    [{}, { b: 1 }],
  ],
  [{ oneOf: [integer, { type: "string", nullable: true }] }, [1, "", null, true]],
  [
    { anyOf: [{ type: "string", maxLength: 18 }, { const: "abc" }, { type: "string", format: "uri", maxLength: 50 }] },
    ["abc"],
  ],
  [
    { type: "integer", format: "int32", title: "t", "x-note": { not: 1 }, default: 1 },
    [2 ** 31 - 1, 2 ** 31, -(2 ** 31)],
  ],
])("%j", (schema, values) => expectToAgreeWithAjv(schema, values));

test("numbers keep to any bounds", async () => {
  const decimal = fc.tuple(fc.integer({ min: -1200, max: 1200 }), fc.constantFrom(1, 10, 1000)).map(([a, b]) => a / b);
  const lower = fc.constantFrom("minimum", "exclusiveMinimum");
  const upper = fc.constantFrom("maximum", "exclusiveMaximum");
  const type = fc.constantFrom("integer", "number");
  await fc.assert(
    fc.asyncProperty(type, lower, upper, decimal, decimal, async (type, lower, upper, a, b) => {
      const [low, high] = [Math.min(a, b), Math.max(a, b)];
      fc.pre(high - low > (type === "integer" ? 2 : 0));
      const near = [low, high, 0].flatMap((value) =>
        [-1, -0.001, 0, 0.001, 1].map((step) => +(value + step).toFixed(3)),
      );
      await expectToAgreeWithAjv({ type, [lower]: low, [upper]: high }, near, 4);
    }),
    { numRuns: 15 },
  );
});

test.each([
  { minimum: -Number.MAX_VALUE, maximum: Number.MAX_VALUE },
  { exclusiveMinimum: Number.MIN_VALUE },
  { maximum: 0 },
])("extreme bounds: %j", (bounds) =>
  expectToAgreeWithAjv({ type: "number", ...bounds }, [0, 1, -1, 0.001, 123456789012]),
);

const Everything = z.object({
  text: z.string().min(1).max(200).describe("Some text"),
  count: z.int().positive(),
  share: z.number().min(0).max(1).nullable(),
  colour: z.enum(["red", "green"]),
  formats: z.tuple([z.email(), z.uuid(), z.url(), z.iso.datetime(), z.iso.duration(), z.base64()]),
  affixed: z.string().startsWith("a").endsWith("b"),
  scores: z.record(z.string(), z.boolean()),
  shape: z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("dot") }),
    z.object({ kind: z.literal("box"), side: z.number() }),
  ]),
  get child() {
    return Everything.optional();
  },
});
const everything = {
  text: "Hello",
  count: 3,
  share: 0.5,
  colour: "red",
  formats: [
    "a.b@example.com",
    "123e4567-e89b-42d3-a456-426614174000",
    "https://example.com/a?b=1",
    "2024-05-01T12:00:00Z",
    "PT5M",
    "aGk=",
  ],
  affixed: "a to b",
  scores: { x: true },
  shape: { kind: "box", side: 2 },
};

test.each(["draft-7", "draft-2020-12"])("what zod writes for %s", async (target) => {
  const grammar = await walker.compile(z.toJSONSchema(Everything, { target }));
  expect(await walker.allows(grammar, JSON.stringify({ ...everything, child: everything }))).toBe(true);
  for (let seed = 0; seed < 3; seed++) {
    expect(Everything.safeParse(JSON.parse(await walker.walk(grammar, String(seed), 50_000))).error).toBeUndefined();
  }
});

test.each([z, z3])("what the OpenAI SDK makes of zod (%#)", async (zod) => {
  const step = zod.object({
    at: zod.string().date(),
    to: zod.string().email(),
    size: zod.number().int().nullable(),
  });
  const plan = zod.object({ first: step, rest: zod.array(step).max(2) });
  const format = zodResponseFormat(plan, "plan");
  const grammar = await walker.compile(format.json_schema.schema);
  for (let seed = 0; seed < 3; seed++)
    expect(format.$parseRaw(await walker.walk(grammar, String(seed), 20_000))).toBeDefined();
});

test("what Pydantic writes", async () => {
  const price = { anyOf: [{ type: "number" }, { type: "string", pattern: "^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$" }] };
  const pet = (name) => record({ kind: { const: name, title: "Kind", type: "string" } });
  await expectValidWalks(
    {
      $defs: { Cat: pet("cat"), Dog: pet("dog"), Size: { enum: ["s", "m"], title: "Size", type: "string" } },
      ...record({
        price,
        pet: { discriminator: { propertyName: "kind" }, oneOf: [{ $ref: "#/$defs/Cat" }, { $ref: "#/$defs/Dog" }] },
        size: { allOf: [{ $ref: "#/$defs/Size" }], default: "s" },
        home: { format: "uri", maxLength: 2083, minLength: 1, type: "string" },
        extra: { additionalProperties: true, type: "object" },
      }),
    },
    5,
  );
});

test("a union's tag is written even where Pydantic gives it a default", async () => {
  const pet = (name) => ({ type: "object", properties: { kind: { const: name, default: name } } });
  const grammar = await walker.compile({ discriminator: { propertyName: "kind" }, oneOf: [pet("cat"), pet("dog")] });
  const answers = ['{"kind":"cat"}', '{"kind":"dog"}', "{}"];
  expect(await Promise.all(answers.map((answer) => walker.allows(grammar, answer)))).toEqual([true, true, false]);
});

test("bounds as zod writes them for OpenAPI 3.0", async () => {
  const grammar = await walker.compile(z.toJSONSchema(z.number().positive().max(2), { target: "openapi-3.0" }));
  const answers = ["0", "0.5", "2", "3"];
  expect(await Promise.all(answers.map((answer) => walker.allows(grammar, answer)))).toEqual([
    false,
    true,
    true,
    false,
  ]);
});

test("a property named by a number keeps its place", async () => {
  const grammar = await walker.compile('{"properties": {"why": {"const": 1}, "2024": {"const": 2}}}');
  expect(await walker.allows(grammar, '{"why":1,"2024":2}')).toBe(true);
});
