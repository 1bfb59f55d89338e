import { expect, test } from "vitest";
import { shows, stepsOf } from "./steps.js";

test.each([
  ["a   b\nnoise\n  c 12 d", "a b\nc … d", true],
  ["a\nb", "b\na", false],
  ["a", "a\na", false],
  ["401", "40", false],
  ["axb", "a.b", false],
])("whether %j shows %j is %s", (output, expected, result) => {
  expect(shows(output, expected)).toBe(result);
});

test("a block that no test would run is refused", () => {
  expect(() => stepsOf("```bash\nstator up\n```")).toThrow(/neither a command nor a file/);
});
