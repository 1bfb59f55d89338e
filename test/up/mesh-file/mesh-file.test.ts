import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, describe, expect, test } from "vitest";
import { decodeText } from "../../../src/common/decode-text.js";
import { parseMeshFile } from "../../../src/up/mesh-file/parse-mesh-file.js";
import { readText } from "../../../src/up/mesh-file/read-text.js";
import { planMesh } from "../../../src/up/plan.js";

const folder = mkdtempSync(join(tmpdir(), "stator-mesh-file-"));
afterAll(() => rmSync(folder, { recursive: true }));

const parse = (text: string) => parseMeshFile(text, "m.yaml");
const worker = (...lines: string[]) => `services:\n  worker:\n${lines.map((line) => `    ${line}\n`).join("")}`;
const settingsOf = (...lines: string[]) => parse(worker(...lines)).services[0].settings;

test.each([
  [worker("max-qeue: 3"), 'm.yaml:3: the service worker has no key "max-qeue"; did you mean "max-queue"?'],
  ["servces:\n  worker:", 'm.yaml:1: a mesh file has no key "servces"; did you mean "services"?'],
  ["services:\n  a:\n    rol: worker", 'm.yaml:3: the service a has no key "rol"; did you mean "role"?'],
  [worker("port: 1"), "it belongs in common, or to a service with the role gateway or router"],
  [worker("cpu: 1"), 'm.yaml:3: the service worker has no key "cpu"; it belongs under resources'],
  [worker("constructor: 1"), 'has no key "constructor"'],
  [worker("block-size: 5000"), "m.yaml:3: block-size must be at most 4096, got 5000"],
  [worker("model:"), "m.yaml:3: model has no value"],
  [worker("model: [a]"), 'm.yaml:3: model must be a string, got ["a"]'],
  [worker("replicas: 1.5"), "m.yaml:3: replicas must be an integer, got 1.5"],
  [worker("replicas: 0"), "m.yaml:1: `services` has nothing to run"],
  [worker("max-queue: 1", "maxQueue: 2"), 'm.yaml:4: "maxQueue" is also given as "max-queue" at m.yaml:3'],
  [worker("mesh-port: 1", "router_port: 2"), 'm.yaml:4: "router_port" is also given as "mesh-port"'],
  [worker("threads: 1", "resources: {cpu: 2}"), 'm.yaml:4: "cpu" is also given as "threads"'],
  [worker("resources: {memory: lots}"), 'm.yaml:3: memory must be a size, such as 2Gi or 512M, got "lots"'],
  [worker("resources: {cpu: 0}"), "m.yaml:3: cpu must be at least 1, got 0"],
  [worker("resources: {gpu: [0, 0]}"), "m.yaml:3: gpu must list different device ids"],
  ["services:\n  gateway:\n    resources: {gpu: 1}", 'm.yaml:3: the service gateway has no use for the resource "gpu"'],
  ["services:\n  worker:\n  worker:", 'm.yaml:3: "worker" is also given at m.yaml:2'],
  ["services:\n  big:", "m.yaml:2: the service big needs a role"],
  ["services:\n  - role: worker", "m.yaml:2: services must be a mapping"],
  ["services:\n\tworker:", "m.yaml:2: YAML is indented with spaces, and this line has a tab"],
  ["services:\n\u00a0\u00a0worker:", "m.yaml:2: this line has a no-break space"],
  [worker("model:\u00a0a"), "m.yaml:3: this line has a no-break space"],
  ["```yaml\nservices:", "m.yaml:1: this line is a Markdown fence"],
  ["services: {worker: }\n---\nservices:", "m.yaml:2: a second YAML document"],
  ["services: &a\n  worker: *a", "m.yaml:2: *a names no anchor"],
  ["# nothing\n", "m.yaml: the file is empty"],
  ["novelty: 1\nversion: 2", "m.yaml:2: this file has format version 2, and this Stator reads version 1"],
])("refuses %j", (text, message) => {
  expect(() => parse(text)).toThrow(message);
});

test("a value takes its option's type, whatever YAML would make of it", () => {
  expect(settingsOf("served-model-name: 1.10", 'max-queue: "7"', "remote-prefill: yes", "join: [a:1, b:2]")).toEqual({
    servedModelName: "1.10",
    maxQueue: 7,
    remotePrefill: true,
    join: "a:1,b:2",
  });
});

test.each([
  ["cpu: 1500m", { threads: 2 }],
  ["memory: 2Gi", { kvCacheMemory: 2 ** 31 }],
  ["memory: 512M", { kvCacheMemory: 512e6 }],
  ["memory: 1.5 GiB", { kvCacheMemory: 1.5 * 2 ** 30 }],
])("the resource %s", (resource, settings) => {
  expect(settingsOf(`resources: {${resource}}`)).toEqual(settings);
});

test("a model folder is relative to the file, and a hub id stays one", () => {
  mkdirSync(join(folder, "models/here"), { recursive: true });
  const modelOf = (model) =>
    parseMeshFile(worker(`model: ${model}`), join(folder, "m.yaml")).services[0].settings.model;
  expect(["models/here", "./later", ".\\models\\here", "org/name"].map(modelOf)).toEqual([
    join(folder, "models/here"),
    join(folder, "later"),
    join(folder, "models/here"),
    "org/name",
  ]);
});

describe("aliases", () => {
  const tower = (level: (below: string) => string) =>
    ["x-0: &a0 {k: v}", ...Array.from({ length: 40 }, (_, n) => `x-${n + 1}: &a${n + 1} ${level(`*a${n}`)}`), ""].join(
      "\n",
    );

  test("a merged key yields to the service's own, in any spelling", () => {
    const { services } = parse(`x-base: &base {max_queue: 1, threads: 2}\n${worker("<<: *base", "maxQueue: 3")}`);
    expect(services[0].settings).toEqual({ maxQueue: 3, threads: 2 });
  });

  test("do not expand without bound", () => {
    expect(() => parse(tower((below) => `{<<: [${below}, ${below}]}`))).toThrow("aliases expand to over");
    expect(() => parse(tower((below) => `[${below}, ${below}]`) + worker("model: *a40"))).toThrow("must be a string");
  });
});

test("a file that is missing, a folder, too large or binary is refused", async () => {
  writeFileSync(join(folder, "large"), "#".repeat(200_000));
  writeFileSync(join(folder, "binary"), "ELF\0\0");
  await expect(readText(join(folder, "absent"))).rejects.toThrow("absent: there is no such file");
  await expect(readText(folder)).rejects.toThrow("it is a folder");
  await expect(readText(join(folder, "large"))).rejects.toThrow("larger than 128 KiB");
  await expect(readText(join(folder, "binary"))).rejects.toThrow("not text");
});

test("every spelling, line end and encoding gives the same plan", () => {
  const spellings = fc.constantFrom(
    (key) => key,
    (key) => key.replaceAll("-", "_"),
    (key) => key.replaceAll("-", "_").toUpperCase(),
    (key) => key.replace(/-(.)/g, (_, letter) => letter.toUpperCase()),
    (key) => key.replace("mesh-port", "router-port"),
  );
  const encodings = fc.constantFrom(
    (text) => Buffer.from(text),
    (text) => Buffer.from(text, "latin1"),
    (text) => Buffer.from(text, "utf16le"),
    ...["utf8", "utf16le"].map((encoding) => (text) => Buffer.from(`\ufeff${text}`, encoding)),
    (text) => Buffer.from(`\ufeff${text}`, "utf16le").swap16(),
  );
  const options = fc.record({
    "served-model-name": fc.constantFrom("modèle", "1.10", "on"),
    "max-queue": fc.integer({ min: 1, max: 100_000 }),
    "mesh-port": fc.integer({ min: 9000, max: 60_000 }),
    "conditional-disagg": fc.boolean(),
  });
  const planOf = (text) => planMesh(parse(text), { given: {}, environment: {}, cores: 4 });
  const styles = fc.array(spellings, { minLength: 4, maxLength: 4 });
  fc.assert(
    fc.property(options, styles, fc.constantFrom("\n", "\r\n", "\r"), encodings, (values, style, lineEnd, encode) => {
      const write = (spell) => worker(...Object.entries(values).map(([key, value], n) => `${spell(key, n)}: ${value}`));
      const plan = planOf(decodeText(encode(write((key, n) => style[n](key)).replaceAll("\n", lineEnd))));
      expect(plan).toEqual(planOf(write((key) => key)));
      expect(plan.children[0].values.servedModelName).toBe(values["served-model-name"]);
    }),
  );
});
