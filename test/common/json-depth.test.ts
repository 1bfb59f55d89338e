import fc from "fast-check";
import { expect, test } from "vitest";
import { nestsDeeperThan } from "../../src/common/json.js";

const depthOf = (value) =>
  value && typeof value === "object" ? 1 + Math.max(0, ...Object.values(value).map(depthOf)) : 0;

test("depth is that of the parsed value, whatever its strings hold", () => {
  const stringUnit = fc.constantFrom('"', "\\", "{", "[", "]", "}", "a");
  fc.assert(
    fc.property(fc.jsonValue({ stringUnit }), fc.nat(4), (value, limit) => {
      expect(nestsDeeperThan(JSON.stringify(value), limit)).toBe(depthOf(value) > limit);
    }),
  );
});
