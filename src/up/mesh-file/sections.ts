import { isDeepStrictEqual } from "node:util";
import { kebabCase, type OptionSpec, type OptionSpecs, parseOption } from "../../cli/options/option-spec.js";
import { invalid, quote } from "../../common/stator-error.js";
import { byName, fold, nearestKey } from "../../common/yaml/yaml-keys.js";
import { type Entry, expanded, faultAt, shown, type Tree } from "../../common/yaml/yaml-tree.js";

/** A mapping's entries, by the names of the options that their keys spell. */
export type Section = Map<string, Entry>;

export interface Vocabulary {
  /** The section's name in an error. */
  title: string;
  keys: Record<string, Pick<OptionSpec, "alias" | "help">>;
  /** Where a key that is not one of these belongs, if anywhere. */
  placeOf?: (key: string) => string | undefined;
}

export function entriesOf(tree: Tree | undefined, title: string): Entry[] {
  if (!tree || tree.kind === "nothing") return [];
  if (tree.kind === "mapping") return tree.entries;
  throw faultAt(tree.at, invalid(title, "must be a mapping of `key: value` lines", shown(tree)).message);
}

/** Refuses a key that is unknown, or that is given twice in any spelling. */
export function readSection(entries: readonly Entry[], vocabulary: Vocabulary): Section {
  const names = spellingsOf(vocabulary.keys);
  return byName(entries, (entry) => {
    const name = names.get(fold(entry.key));
    if (name) return name;
    throw faultAt(entry.at, `${vocabulary.title} has no key ${quote(entry.key)}${hint(entry.key, vocabulary)}`);
  });
}

export function spellingsOf(keys: Vocabulary["keys"] | OptionSpecs): Map<string, string> {
  const pairs = Object.entries(keys).flatMap(([name, { alias }]) =>
    [name, alias ?? name].map((spelling) => [fold(spelling), name] as const),
  );
  return new Map(pairs);
}

/** Checks a value as its flag's would be. */
export function readValue(entry: Entry, spec: OptionSpec): unknown {
  const { value } = entry;
  if (!spec.pairs || !(value.kind === "list" || value.kind === "mapping")) return readFlag(entry, spec);
  // Each pair is checked alone and then with those before it, so that an error has its line.
  const pairs = value.kind === "mapping" ? value.entries.map(pairOf) : value.items.flatMap(pairsIn);
  let list: unknown;
  for (const [index, pair] of pairs.entries()) {
    readFlag({ ...entry, at: pair.at, value: pair }, spec);
    list = readFlag(
      { ...entry, at: pair.at, value: { kind: "list", at: pair.at, items: pairs.slice(0, index + 1) } },
      spec,
    );
  }
  return list;
}

/** An item of a list is `KEY=VALUE`, or `KEY: VALUE`. */
function pairsIn(item: Tree): Tree[] {
  return item.kind === "mapping" ? item.entries.map(pairOf) : [item];
}

function pairOf({ key, at, value }: Entry): Tree {
  if (value.kind === "text")
    return { kind: "text", at, text: `${key}=${value.text}`, expand: () => `${key}=${value.expand()}` };
  throw faultAt(at, invalid(quote(key), "must have one name as its value", shown(value)).message);
}

function readFlag(entry: Entry, spec: OptionSpec): unknown {
  const { key, at, value } = entry;
  const isList = spec.list && value.kind === "list" && value.items.every(({ kind }) => kind === "text");
  if (value.kind === "nothing") throw faultAt(at, `${key} has no value`);
  const written = shown(value);
  const given = spec.verbatim ? written : expanded(value);
  try {
    return parseOption(spec, isList ? String(given) : given, key);
  } catch (error) {
    const { message } = error as Error;
    if (spec.secret || isDeepStrictEqual(given, written)) throw faultAt(at, message);
    // A variable may hold a secret, even under a key that takes none.
    throw faultAt(
      at,
      message.replace(/, got .*/s, () => `, got the value of ${quote(written)}`),
    );
  }
}

function hint(key: string, { keys, placeOf }: Vocabulary): string {
  const place = placeOf?.(key);
  if (place) return `; it belongs ${place}`;
  const names = spellingsOf(keys);
  const nearest = nearestKey(key, [...names.keys()]);
  if (nearest) return `; did you mean ${quote(kebabCase(names.get(nearest)!))}?`;
  return names.size <= 5 ? `; its keys are ${Object.keys(keys).join(", ")}` : "; `stator up --help` lists the options";
}
