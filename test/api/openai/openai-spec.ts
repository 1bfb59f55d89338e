import { readFileSync } from "node:fs";
import { Ajv2020 } from "ajv/dist/2020.js";

const path = process.env.STATOR_OPENAI_SPEC;
if (!path && process.env.CI) throw new Error("STATOR_OPENAI_SPEC is not set, and CI must run the tests that need it");
if (!path) process.stderr.write("\nSKIPPING the tests against OpenAI's schema: set STATOR_OPENAI_SPEC to its JSON\n");

export const lacksSpec = !path;
export const orNull = (schema) => ({ anyOf: [schema, { type: "null" }] });

/** The file says OpenAPI 3.1, but still uses 3.0's keyword. */
function normalise(_, value) {
  if (typeof value?.nullable !== "boolean") return value;
  const { nullable, ...schema } = value;
  return nullable ? orNull(schema) : schema;
}

/** `amend` may change the schemas where they forbid what OpenAI itself sends. */
export function loadSpec(amend) {
  const schemas = path ? JSON.parse(readFileSync(path, "utf8"), normalise).components.schemas : {};
  if (path) amend(schemas);
  const ajv = new Ajv2020({ strict: false, validateFormats: false, validateSchema: false });
  ajv.addSchema({ $id: "openai", components: { schemas } });
  const namesIn = ({ $ref, allOf = [], properties = {} }) =>
    $ref ? namesIn(schemas[$ref.split("/").at(-1)]) : [...Object.keys(properties), ...allOf.flatMap(namesIn)];
  return {
    faults: (name, value) => (ajv.validate(`openai#/components/schemas/${name}`, value) ? [] : ajv.errors),
    propertiesOf: (name) => namesIn(schemas[name]),
  };
}
