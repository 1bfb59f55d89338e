// biome-ignore-all lint/suspicious/noTemplateCurlyInString: the files under test name variables
import { expect, test } from "vitest";
import { describePlan } from "../../../src/up/describe-plan.js";
import { parseMeshFile } from "../../../src/up/mesh-file/parse-mesh-file.js";
import { planMesh } from "../../../src/up/plan.js";

const parse = (...lines: string[]) =>
  parseMeshFile(`services:\n  gateway:\n    model-alias:\n      ${lines.join("\n      ")}\n`, "m.yaml", { BIG: "big" });

test.each([
  [['"*haiku*": small', "claude-*: ${BIG}"]],
  [['- "*haiku*=small"', "- claude-*=${BIG}"]],
  [['- "*haiku*": small', "- claude-*: big"]],
  [['"*haiku*=small,claude-*=big"']],
])("reads aliases written as %j", (lines) => {
  const plan = planMesh(parse(...lines), { given: {}, environment: {}, cores: 2 });
  expect(describePlan(plan)).toContain("stator gateway --model-alias=*haiku*=small,claude-*=big");
});

test.each([
  [["a: big", "a: small"], 'm.yaml:5: model-alias must give "a" only once'],
  [["a: big", "b:"], 'm.yaml:5: "b" must have one name as its value'],
  [["- a=big", "- b"], "m.yaml:5: model-alias must be ALIAS=MODEL"],
  [["claude-*: big", "x: y", "claude-h*: small"], 'm.yaml:6: model-alias must give "claude-h*" before "claude-*"'],
  [["a: big", "*haiku*: small"], /m.yaml:5: .*a name that starts with \* needs quotes/],
  [["*haiku*: small"], /m.yaml:4: .*a name that starts with \* needs quotes/],
  [["- *haiku*=small"], /m.yaml:4: .*a name that starts with \* needs quotes/],
])("refuses %j at its line", (lines, message) => {
  expect(() => parse(...lines)).toThrow(message);
});
