// biome-ignore-all lint/suspicious/noTemplateCurlyInString: the files under test name variables
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseKeysFile, sha256Of } from "../../../src/access/keys-file.js";
import { describePlan } from "../../../src/up/describe-plan.js";
import { parseMeshFile } from "../../../src/up/mesh-file/parse-mesh-file.js";
import { planMesh } from "../../../src/up/plan.js";

const SECRET = "sk-0123456789abcdef";
const ENVIRONMENT = { KEY: SECRET, PORT: "8123", TWO: "2", YES: "true", EMPTY: "" };

describe("a mesh file", () => {
  const parse = (line, environment = ENVIRONMENT) =>
    parseMeshFile(`services:\n  gateway: {replicas: 2}\ncommon:\n  ${line}\n`, "m.yaml", environment);

  test.each([
    ["api-key: ${KEY}", { apiKey: SECRET }],
    ["api-key: [${KEY}, 'a${TWO}', b${TWO}${TWO}]", { apiKey: `${SECRET},a2,b22` }],
    ["api-key:\n    - ${KEY}", { apiKey: SECRET }],
    ["{port: ${PORT}, share-cache: ${YES}}", { port: 8123, shareCache: true }],
    ["{port: ${ABSENT:-1}, host: ${EMPTY:-::1}, max-queue: ${TWO:-9}}", { port: 1, host: "::1", maxQueue: 2 }],
    ["resources: {cpu: ${TWO}, memory: ${TWO}Gi}", { threads: 2, kvCacheMemory: 2 ** 31 }],
    ["api-key: pa$$word$x$${KEY} # ${ABSENT}", { apiKey: "pa$$word$x${KEY}" }],
    ["prompt-template: ${KEY} $${ ${a b} <prompt>", { promptTemplate: "${KEY} $${ ${a b} <prompt>" }],
  ])("reads %j", (line, settings) => {
    expect(parse(line).common).toEqual(settings);
  });

  test.each([
    ["api-key: ${ABSENT}", "m.yaml:4: the variable ABSENT is not set"],
    ["api-key:\n    - a\n    - ${EMPTY}", "m.yaml:6: the variable EMPTY is empty"],
    ["api-key: ${ABSENT:?ask Ada}", "m.yaml:4: the variable ABSENT is not set: ask Ada"],
    ["api-key: ${constructor}", "the variable constructor is not set"],
    ["api-key: ${ABSENT:-}", "m.yaml:4: api-key must be keys of"],
    ["port: ${KEY}", 'm.yaml:4: port must be a number, got the value of "${KEY}"'],
    ["resources: {memory: ${KEY}}", 'memory must be a size, such as 2Gi or 512M, got "${KEY}"'],
    ...["${KEY", "${}", "${ KEY }", "${KEY-a}", "${env:KEY}", "${{KEY}}", "${A:-${KEY}}", "$KEY", "$(KEY)"].map(
      (form) => [`api-key: ${form}`, "m.yaml:4: a variable must be written as ${NAME}"],
    ),
  ])("refuses %j", (line, message) => {
    expect(() => parse(line)).toThrow(message);
    expect(() => parse(line)).not.toThrow(SECRET);
  });

  test("takes any value as it is, and never as YAML or as another variable", () => {
    const unit = fc.constantFrom("${KEY}", "$&", "\n  port: 1", ..."{}[],:#'\" a");
    fc.assert(
      fc.property(fc.string({ unit, minLength: 1 }), (value) => {
        expect(parse("{served-model-name: ${V}}", { ...ENVIRONMENT, V: value }).common).toEqual({
          servedModelName: value,
        });
      }),
    );
  });

  test("keeps secrets out of every command line", () => {
    const plan = planMesh(parse("{api-key: ${KEY}, join-token: ${KEY}}"), { given: {}, environment: {}, cores: 1 });
    expect(plan.children[0].values).toMatchObject({ apiKey: SECRET, joinToken: SECRET });
    expect(describePlan(plan)).not.toContain(SECRET);
  });
});

describe("a keys file", () => {
  const parse = (entry) => parseKeysFile(`version: 1\nkeys:\n  - ${entry}`, "k.yaml", ENVIRONMENT);

  test("gives each variable its field's type", () => {
    expect(parse("{name: ${TWO}, key: ${PORT}, rate-limit: ${PORT}, operator: ${YES}}")).toEqual([
      { name: "2", sha256: sha256Of("8123"), rateLimit: 8123, operator: true },
    ]);
  });

  test.each([
    ["name: a\n    key: ${ABSENT}", "k.yaml:4: the variable ABSENT is not set"],
    ["name: a\n    key: ${KE", "k.yaml:4: a variable must be written as"],
    ["{name: a, key: $KEY}", "k.yaml:3: a variable must be written as"],
    ["{name: a, key: k, rate-limit: ${KEY}}", /rate-limit must be a number$/],
  ])("refuses %j", (entry, message) => {
    expect(() => parse(entry)).toThrow(message);
  });
});
