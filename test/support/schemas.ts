import { Ajv2020 } from "ajv/dist/2020.js";
import addFormats from "ajv-formats";

const text = (maxLength: number) => ({ type: "string", maxLength });
const integer = (minimum: number, maximum: number) => ({ type: "integer", minimum, maximum });
const list = (items: object, maxItems: number, minItems = 0) => ({ type: "array", items, minItems, maxItems });

/** An object that has exactly these properties. */
export function record(properties: Record<string, unknown>) {
  return { type: "object", properties, required: Object.keys(properties), additionalProperties: false };
}

/** Each has a longest answer, and it is short, so that even a model that never chooses to stop must finish. */
export const SCHEMAS: Record<string, object> = {
  person: record({ name: text(12), age: integer(0, 120) }),
  sentiment: { enum: ["positive", "negative", "neutral"] },
  "mixed constants": record({ value: { enum: [1.5, null, true, 'a "quoted"\n', "naïve ☃", [1, 2], { a: 1 }] } }),
  flags: list({ type: "boolean" }, 4, 2),
  "optional properties": {
    type: "object",
    properties: { a: integer(1, 9), b: { type: "boolean" }, c: { type: "null" } },
    required: ["b"],
  },
  nullable: record({
    note: { type: ["string", "null"], maxLength: 8 },
    count: { anyOf: [integer(0, 5), { type: "null" }] },
  }),
  nested: record({ user: record({ id: integer(1, 999), role: { enum: ["admin", "guest"] } }) }),
  coordinates: record({
    lat: { type: "number", minimum: -90, maximum: 90 },
    p: { type: "number", exclusiveMinimum: 0, exclusiveMaximum: 0.25 },
  }),
  "negative range": list(integer(-273, -5), 3, 1),
  "any number": record({ x: { type: "number" } }),
  tuple: { type: "array", prefixItems: [text(5), integer(0, 9), { type: "boolean" }], items: false, minItems: 3 },
  pattern: record({ code: { type: "string", pattern: "^[A-Z]{2}-\\d{3}$" } }),
  "pattern with lengths": { type: "string", pattern: "^[a-z]+(_[a-z]+)*$", minLength: 4, maxLength: 9 },
  "pattern with escapes": { type: "string", pattern: '^["\\\\\\n\\u0001é-ü😀]{2,4}$' },
  "long text": record({ summary: { type: "string", minLength: 3, maxLength: 30 } }),
  date: record({ day: { type: "string", format: "date" } }),
  address: record({ ip: { type: "string", format: "ipv4" } }),
  email: { type: "string", format: "email", maxLength: 30 },
  references: {
    $defs: { digit: integer(0, 9) },
    ...record({ from: { $ref: "#/$defs/digit" }, to: { $ref: "#/$defs/digit", minimum: 5 } }),
  },
  "tagged union": {
    oneOf: [
      record({ kind: { const: "circle" }, radius: integer(1, 50) }),
      record({ kind: { const: "label" }, text: text(6) }),
    ],
  },
  intersection: {
    allOf: [
      { type: "object", properties: { a: integer(0, 99) }, required: ["a"] },
      { properties: { a: { minimum: 90 }, b: { type: "boolean" } }, required: ["b"] },
    ],
  },
  "awkward names": record({ 'say "hi"': { type: "boolean" }, "é/~\\": integer(0, 1) }),
  "list of objects": list(record({ id: integer(0, 9), ok: { type: "boolean" } }), 2, 1),
};

// Ajv divides doubles, and without a precision finds that 0.07 is no multiple of 0.01.
const ajv = new Ajv2020({ strict: false, logger: false, multipleOfPrecision: 6 });
addFormats.default(ajv);

/** What Ajv finds wrong with an answer, or undefined if it is valid. */
export function faultIn(answer: string, schema: object): string | undefined {
  let value: unknown;
  try {
    value = JSON.parse(answer);
  } catch {
    return `not JSON: ${answer}`;
  }
  return ajv.validate(schema, value) ? undefined : `${ajv.errorsText()}: ${answer}`;
}
