import { expect, test } from "vitest";
import { checkSchema } from "../../../../src/engine/outside/llamacpp/check-schema.js";

test("follows a reference to any place, and each only once", () => {
  const schemaWith = (minItems) => ({
    $ref: "#/parts/list",
    parts: { list: { type: "array", minItems, maxItems: 1, items: { $ref: "#/parts/list" } } },
  });
  expect(() => checkSchema(schemaWith(1), "schema")).not.toThrow();
  expect(() => checkSchema(schemaWith(3), "schema")).toThrow("schema.parts.list.maxItems must be at least 3, got 1");
});
