import { splitPairs } from "../common/comma-list.js";
import { quote } from "../common/stator-error.js";
import { MAX_NAME_LENGTH } from "../discovery/check-instance.js";

const MAX_ALIASES = 256;

/** Another name for a served model. In `name`, each `*` stands for any text. */
export interface ModelAlias {
  name: string;
  model: string;
}

/** Reads "NAME=MODEL,NAME=MODEL". Check it with `faultInAliases` first. */
export function parseAliases(list = ""): ModelAlias[] {
  return splitPairs(list).map(([name, model]) => ({ name, model }));
}

/** The rule that a list breaks, if any. */
export function faultInAliases(list: string): string | undefined {
  const aliases = parseAliases(list);
  if (aliases.length > MAX_ALIASES) return `must have at most ${MAX_ALIASES} aliases`;
  for (const [index, { name, model }] of aliases.entries()) {
    if (!name || !model) return "must be ALIAS=MODEL, such as claude-*=Qwen/Qwen3-0.6B";
    if (Math.max(name.length, model.length) > MAX_NAME_LENGTH)
      return `must have names of at most ${MAX_NAME_LENGTH} characters`;
    if (model.includes("*")) return `must have a served name after the =, and not the pattern ${quote(model)}`;
    if (aliases.some((other) => other.name === model))
      return `must have a served name after the =, and not the alias ${quote(model)}`;
    const earlier = aliases.slice(0, index);
    if (earlier.some((other) => other.name === name)) return `must give ${quote(name)} only once`;
    const wider = isPattern(name) && earlier.find((other) => matches(other.name, name));
    if (wider) return `must give ${quote(name)} before ${quote(wider.name)}, since the first pattern that fits is used`;
  }
  return undefined;
}

export function isPattern(name: string): boolean {
  return name.includes("*");
}

/** Without a regular expression, which a client's long name could make backtrack. */
export function matches(pattern: string, name: string): boolean {
  const [first = "", ...middle] = pattern.split("*");
  const last = middle.pop();
  if (last === undefined) return name === first;
  if (!name.startsWith(first)) return false;
  let from = first.length;
  for (const part of middle) {
    const at = name.indexOf(part, from);
    if (at < 0) return false;
    from = at + part.length;
  }
  return name.length - last.length >= from && name.endsWith(last);
}
