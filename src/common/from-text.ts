import { z } from "zod";

const BOOLEANS = new Map([
  ["true", true],
  ["yes", true],
  ["on", true],
  ["1", true],
  ["false", false],
  ["no", false],
  ["off", false],
  ["0", false],
]);

/** Asking a schema for its type is slow, and a keys file may have thousands of values. */
const TYPES = new WeakMap<z.ZodType, unknown>();

/** Text that is not of the schema's type is passed on as it is, for the error to show. */
export function fromText(schema: z.ZodType, value: unknown): unknown {
  if (typeof value !== "string") return value;
  if (!TYPES.has(schema)) TYPES.set(schema, z.toJSONSchema(schema).type);
  const type = TYPES.get(schema);
  if (type === "boolean") return BOOLEANS.get(value.toLowerCase()) ?? value;
  const isNumeric = (type === "integer" || type === "number") && value.trim() !== "" && Number.isFinite(Number(value));
  return isNumeric ? Number(value) : value;
}
