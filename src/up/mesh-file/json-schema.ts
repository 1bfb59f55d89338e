import { z } from "zod";
import { kebabCase, type OptionSpec, type OptionSpecs } from "../../cli/options/option-spec.js";
import { BYTE_SIZE } from "../../common/byte-size.js";
import { ROLE_NAMES, type RoleName } from "../roles.js";
import {
  COMMON_OPTIONS,
  FILE_KEYS,
  FORMAT_VERSION,
  MAX_SERVICES,
  optionsOf,
  RESOURCE_KEYS,
  RESOURCES_KEY,
  SERVICE_KEYS,
  SERVICE_NAME,
} from "./format.js";
import { CPU, GPU_COUNT, GPU_ID } from "./quantities.js";

type Schema = Record<string, unknown>;

const ref = (name: string): Schema => ({ $ref: `#/definitions/${name}` });
const text = (pattern: RegExp): Schema => ({ type: "string", pattern: pattern.source });
const orVariable = (schema: Schema): Schema => ({ anyOf: [schema, ref("variable")] });
const closed = (properties: Schema): Schema => ({ type: "object", properties, additionalProperties: false });

const RESOURCE_FORMS: Record<string, Schema[]> = {
  cpu: [{ type: "number", exclusiveMinimum: 0 }, text(CPU), ref("variable")],
  memory: [{ type: "integer", minimum: 1 }, text(BYTE_SIZE), ref("variable")],
  gpu: [
    describe(GPU_COUNT),
    { type: "array", items: { anyOf: [{ type: "integer", minimum: 0 }, text(GPU_ID), ref("variable")] } },
  ],
};

/** The mesh file as editors complete it: in kebab-case, although the parser takes other spellings too. */
export function meshFileSchema(): Schema {
  const byName = ROLE_NAMES.map((role) => [
    role,
    { anyOf: [{ type: "null" }, ref(`${role}-service`), ref("service")] },
  ]);
  const services = {
    description: FILE_KEYS.services.help,
    type: "object",
    minProperties: 1,
    maxProperties: MAX_SERVICES,
    propertyNames: text(SERVICE_NAME),
    properties: Object.fromEntries(byName),
    additionalProperties: ref("service"),
  };
  return {
    $schema: "http://json-schema.org/draft-07/schema#",
    title: "Stator mesh file",
    ...closed({
      $schema: { type: "string" },
      version: describe({ ...FILE_KEYS.version, schema: z.int().min(1).max(FORMAT_VERSION).default(1) }),
      common: { description: FILE_KEYS.common.help, ...closed(propertiesOf(COMMON_OPTIONS)) },
      services,
    }),
    patternProperties: { "^x-": {} },
    required: ["services"],
    definitions: {
      variable: text(/\$\{[A-Za-z_]\w*(:[-?][^{}]*)?\}/),
      service: { type: "object", required: ["role"], anyOf: ROLE_NAMES.map((role) => ref(`${role}-service`)) },
      ...Object.fromEntries(ROLE_NAMES.map((role) => [`${role}-service`, serviceSchema(role)])),
      ...mapValues(RESOURCE_KEYS, ({ help }, name) => ({ description: help, anyOf: RESOURCE_FORMS[name] })),
      ...mapValues(COMMON_OPTIONS, describe),
    },
  };
}

function serviceSchema(role: RoleName): Schema {
  return closed({
    role: { description: SERVICE_KEYS.role.help, ...orVariable({ const: role }) },
    replicas: describe(SERVICE_KEYS.replicas),
    ...propertiesOf(optionsOf(role)),
  });
}

function propertiesOf(specs: OptionSpecs): Schema {
  const options = Object.entries(specs).flatMap(([name, spec]) => {
    const schema = spec === COMMON_OPTIONS[name] ? ref(name) : describe(spec);
    return [kebabCase(name), ...(spec.alias ? [spec.alias] : [])].map((key) => [key, schema]);
  });
  const usable = Object.entries(RESOURCE_KEYS).filter(([, { option }]) => option in specs);
  const resources = closed(Object.fromEntries(usable.map(([name]) => [name, ref(name)])));
  return { resources: { description: RESOURCES_KEY.resources.help, ...resources }, ...Object.fromEntries(options) };
}

function describe({ schema, help, list, pairs, size }: OptionSpec): Schema {
  const { $schema: _draft, default: fallback, ...plain } = z.toJSONSchema(schema, { target: "draft-7" });
  const takesAnyText = plain.type === "string" && !plain.enum && !plain.pattern;
  const value = takesAnyText ? plain : size ? { anyOf: [plain, text(BYTE_SIZE), ref("variable")] } : orVariable(plain);
  const mapping = pairs ? [{ type: "object", additionalProperties: value }] : [];
  return {
    description: help,
    default: fallback,
    ...(list ? { anyOf: [value, { type: "array", items: value }, ...mapping] } : value),
  };
}

function mapValues<Value>(record: Record<string, Value>, convert: (value: Value, name: string) => Schema): Schema {
  return Object.fromEntries(Object.entries(record).map(([name, value]) => [name, convert(value, name)]));
}
