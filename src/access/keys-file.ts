import { createHash } from "node:crypto";
import { isPair, LineCounter, parseDocument, visit, YAMLParseError } from "yaml";
import { z } from "zod";
import { listOf, parseWith } from "../common/parse-with.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { expandVariables, maskReferences, unmaskReferences } from "../common/variables.js";
import { PRIORITY_NAMES, type PriorityName, WEIGHTS } from "../request/flow.js";

const FORMAT_VERSION = 1;
const MAX_KEYS = 10_000;
const MAX_MODELS = 256;
/** A variable's value stays text in these, even if it is all digits. */
const TEXT_FIELDS = ["name", "key", "sha256", "cache-group"];

/** What a header can carry, less the comma that separates the keys of a flag. */
export const KEY_PATTERN = /^[!-+\--~]{1,1024}$/;
export const KEY_RULE = "1 to 1024 ASCII characters without spaces or commas";
/** 0 is no limit. */
export const keyLimit = z.int().min(0).max(1_000_000_000);

export interface KeyEntry {
  name: string;
  /** In lower-case hexadecimal. */
  sha256: string;
  rateLimit?: number | undefined;
  maxOpenRequests?: number | undefined;
  tokenLimit?: number | undefined;
  priority?: PriorityName | undefined;
  weight?: number | undefined;
  models?: string[] | undefined;
  cacheGroup?: string | undefined;
  operator: boolean;
}

/** The error lists the allowed fields and not the unknown one, which may be an API key in the wrong place. */
function onlyFields<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  return z.strictObject(shape, { error: `must have no fields but ${Object.keys(shape).join(", ")}` });
}

const label = z.string().regex(/^[\w.@-]{1,64}$/, "must be 1 to 64 letters, digits or any of _.@-");
// One name need not be written as a list, and YAML reads a name such as 7 as a number.
const modelName = z.preprocess((name) => (typeof name === "number" ? String(name) : name), z.string().min(1).max(512));
const modelNames = z.preprocess((names) => (names === null ? [] : [names].flat()), listOf(modelName, MAX_MODELS));
const entry = onlyFields({
  name: label,
  key: z.string().regex(KEY_PATTERN, `must be ${KEY_RULE}`).optional(),
  sha256: z
    .string()
    .regex(/^[\da-f]{64}$/i, "must be 64 hexadecimal digits")
    .optional(),
  "rate-limit": keyLimit.optional(),
  "max-open-requests": keyLimit.optional(),
  "token-limit": keyLimit.optional(),
  priority: z.enum(PRIORITY_NAMES).optional(),
  weight: z.number().min(WEIGHTS.least).max(WEIGHTS.most).optional(),
  models: modelNames.optional(),
  "cache-group": label.optional(),
  operator: z.boolean().default(false),
}).refine(({ key, sha256 }) => (key === undefined) !== (sha256 === undefined), "must have either key or sha256");
// YAML reads a list whose last item was deleted as null. To refuse that would keep the deleted key in use.
const keys = listOf(entry, MAX_KEYS).nullable();
const keysFile = onlyFields({ version: z.literal(FORMAT_VERSION), keys });

export function sha256Of(key: string): string {
  return createHash("sha256").update(key).digest("hex");
}

/** YAML or JSON. Unlike other errors, these never show the value at fault: it may be a key. */
export function parseKeysFile(text: string, path: string, environment = process.env): KeyEntry[] {
  const fault = (message: string): StatorError => new StatorError(Code.InvalidArgument, `${path}: ${message}`);
  let document: unknown;
  try {
    document = readYaml(text, path, environment);
  } catch (error) {
    if (error instanceof StatorError) throw error;
    const line = error instanceof YAMLParseError ? error.linePos?.[0].line : undefined;
    throw fault(`${line ? `line ${line}` : "the file"} is not valid YAML`);
  }
  try {
    return (parseWith(keysFile, document, "the file").keys ?? []).map((each) => ({
      name: each.name,
      sha256: each.sha256?.toLowerCase() ?? sha256Of(each.key!),
      rateLimit: each["rate-limit"],
      maxOpenRequests: each["max-open-requests"],
      tokenLimit: each["token-limit"],
      priority: each.priority,
      weight: each.weight,
      models: each.models,
      cacheGroup: each["cache-group"],
      operator: each.operator,
    }));
  } catch (error) {
    throw fault(messageOf(error).split(", got ", 1)[0]!);
  }
}

function readYaml(text: string, path: string, environment: NodeJS.ProcessEnv): unknown {
  const lineCounter = new LineCounter();
  const document = parseDocument(maskReferences(text), { lineCounter, logLevel: "error" });
  if (document.errors[0]) throw document.errors[0];
  visit(document, {
    Scalar(place, node, ancestors) {
      if (place === "key" || typeof node.value !== "string" || !node.value.includes("$")) return;
      const at = `${path}:${lineCounter.linePos(node.range![0]).line}`;
      const value = expandVariables(unmaskReferences(node.value), environment, at);
      const parent = ancestors.at(-1);
      const isText = isPair(parent) && TEXT_FIELDS.includes(String(parent.key));
      node.value = !isText && /^(true|false|(0|[1-9]\d*)(\.\d+)?)$/.test(value) ? JSON.parse(value) : value;
    },
  });
  return document.toJS();
}
