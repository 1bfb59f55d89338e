import { createHash } from "node:crypto";
import { z } from "zod";
import { fromText } from "../common/from-text.js";
import { parseWith } from "../common/parse-with.js";
import { messageOf, quote } from "../common/stator-error.js";
import { byName, fold, nearestKey } from "../common/yaml/yaml-keys.js";
import { type Entry, faultAt, parseYaml, type Tree } from "../common/yaml/yaml-tree.js";
import { PRIORITY_NAMES, type PriorityName, WEIGHTS } from "../request/flow.js";

const FORMAT_VERSION = 1;
const MAX_KEYS = 10_000;
const MAX_MODELS = 256;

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

const label = z.string().regex(/^[\w.@-]{1,64}$/, "must be 1 to 64 letters, digits or any of _.@-");
const modelName = z.string().min(1).max(512);
const version = z.int().refine((given) => given === FORMAT_VERSION, `must be ${FORMAT_VERSION}`);
/** Those of a key that have one value. */
const FIELDS = {
  name: label,
  key: z.string().regex(KEY_PATTERN, `must be ${KEY_RULE}`),
  sha256: z.string().regex(/^[\da-f]{64}$/i, "must be 64 hexadecimal digits"),
  "rate-limit": keyLimit,
  "max-open-requests": keyLimit,
  "token-limit": keyLimit,
  priority: z.enum(PRIORITY_NAMES),
  weight: z.number().min(WEIGHTS.least).max(WEIGHTS.most),
  "cache-group": label,
  operator: z.boolean(),
};
type Fields = z.output<z.ZodObject<typeof FIELDS>>;
const SECRET_FIELDS: z.ZodType[] = [FIELDS.key, FIELDS.sha256];
/** An API key may stand in the wrong place, so an error shows nothing but a plain word or two, or a short number. */
const HARMLESS = /^(?!sk)([A-Z]?[a-z]{1,12}([-_ ][a-z]{1,12}|[A-Z][a-z]{1,12}){0,2}|-?[\d.,_ ]{1,11}[a-z]?)$/;

export function sha256Of(key: string): string {
  return createHash("sha256").update(key).digest("hex");
}

/** YAML or JSON. Each error has its line, and none shows a key. */
export function parseKeysFile(text: string, path: string, environment = process.env): KeyEntry[] {
  const tree = parseYaml(text, path, environment, true);
  if (tree.kind === "nothing") throw faultAt(path, "the file is empty; it needs a `version` and a list of `keys`");
  const file = fieldsOf(tree, "a keys file", ["version", "keys"]);
  const [declared, keys] = [file.get("version"), file.get("keys")];
  if (!declared) throw faultAt(path, `a keys file needs the line \`version: ${FORMAT_VERSION}\``);
  readValue("version", declared.value, version);
  if (!keys) throw faultAt(path, "a keys file needs a list under `keys`");
  if (keys.value.kind === "text" || keys.value.kind === "mapping")
    throw faultAt(keys.at, "keys must be a list, in which each key starts with `- name:`");
  return itemsOf(keys, MAX_KEYS).map(readKey);
}

function readKey(tree: Tree): KeyEntry {
  const fields = fieldsOf(tree, "a key", [...Object.keys(FIELDS), "models"]);
  const read = <Name extends keyof Fields>(field: Name): Fields[Name] | undefined => {
    const entry = fields.get(field);
    return entry && (readValue(field, entry.value, FIELDS[field]) as Fields[Name]);
  };
  const [name, key, sha256, models] = [read("name"), read("key"), read("sha256"), fields.get("models")];
  if (name === undefined) throw faultAt(tree.at, "a key needs a name");
  if ((key === undefined) === (sha256 === undefined)) throw faultAt(tree.at, "a key must have either key or sha256");
  return {
    name,
    sha256: sha256?.toLowerCase() ?? sha256Of(key!),
    rateLimit: read("rate-limit"),
    maxOpenRequests: read("max-open-requests"),
    tokenLimit: read("token-limit"),
    priority: read("priority"),
    weight: read("weight"),
    models: models && itemsOf(models, MAX_MODELS).map((item) => readValue("a name in models", item, modelName)),
    cacheGroup: read("cache-group"),
    operator: read("operator") ?? false,
  };
}

/** A field may be spelt as a mesh file's key may. */
function fieldsOf(tree: Tree, title: string, names: readonly string[]): Map<string, Entry> {
  const known = `its fields are ${names.join(", ")}`;
  if (tree.kind !== "mapping") throw faultAt(tree.at, `${title} must be a mapping of \`field: value\` lines; ${known}`);
  const folded = names.map(fold);
  return byName(tree.entries, ({ key, at }) => {
    const name = names[folded.indexOf(fold(key))];
    if (name) return name;
    const nearest = names[folded.indexOf(nearestKey(key, folded) ?? "")];
    const which = HARMLESS.test(key) ? `no field ${quote(key)}` : "no such field as this";
    throw faultAt(at, `${title} has ${which}; ${nearest ? `did you mean ${quote(nearest)}?` : known}`);
  });
}

/** One item need not be written as a list. A list whose last item was deleted is empty, or that key would stay in use. */
function itemsOf({ key, at, value }: Entry, most: number): Tree[] {
  const items = value.kind === "list" ? value.items : value.kind === "nothing" ? [] : [value];
  if (items.length > most) throw faultAt(at, `${key} must have at most ${most} items, got ${items.length}`);
  return items;
}

function readValue<Schema extends z.ZodType>(name: string, tree: Tree, schema: Schema): z.output<Schema> {
  if (tree.kind === "nothing") throw faultAt(tree.at, `${name} has no value`);
  if (tree.kind !== "text") throw faultAt(tree.at, `${name} must be one value, got a ${tree.kind}`);
  const value = fromText(schema, tree.expand());
  try {
    return parseWith(schema, value, name);
  } catch (error) {
    const isShown = HARMLESS.test(tree.text) && !SECRET_FIELDS.includes(schema);
    throw faultAt(tree.at, isShown ? messageOf(error) : messageOf(error).split(", got ", 1)[0]!);
  }
}
