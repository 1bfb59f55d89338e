import { readdirSync, readFileSync } from "node:fs";
import { Ajv } from "ajv";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { meshFileSchema } from "../../../src/up/mesh-file/json-schema.js";

const EXAMPLES = new URL("../../../examples/meshes/", import.meta.url);
const published = JSON.parse(readFileSync(new URL("../../../mesh.schema.json", import.meta.url), "utf8"));
const accepts = new Ajv().compile(published);

test("mesh.schema.json is current (`npm run schema` writes it)", () => {
  expect(published).toEqual(meshFileSchema());
});

test.each(readdirSync(EXAMPLES))("the schema accepts %s", (name) => {
  expect(accepts(parse(readFileSync(new URL(name, EXAMPLES), "utf8")))).toBe(true);
});

test.each([
  [{ big: { role: "worker", resources: { gpu: [0] } }, gateway: null }, true],
  [{ worker: { replicas: `\${N}`, precision: `\${P:-q8}`, resources: { memory: `\${M}Gi`, gpu: [`\${G}`] } } }, true],
  [{ edge: { role: `\${ROLE}`, port: `\${PORT}`, "join-token": `\${T}`, "share-cache": `\${S}` } }, true],
  [{ gateway: { port: "$PORT" } }, false],
  [{ big: {} }, false],
  [{ worker: { "max-qeue": 1 } }, false],
  [{ worker: { "block-size": 5000 } }, false],
  [{ gateway: { model: "a" } }, false],
])("the schema's verdict on %j is %s", (services, verdict) => {
  expect(accepts({ services })).toBe(verdict);
});
