import { closest, distance } from "fastest-levenshtein";
import { quote } from "../stator-error.js";
import { type Entry, faultAt } from "./yaml-tree.js";

/** The one form of max-queue, max_queue, maxQueue and --max-queue. */
export const fold = (key: string): string => key.toLowerCase().replace(/[-_]/g, "");

/** The one of `folded` that `key` seems to be a misspelling of. */
export function nearestKey(key: string, folded: readonly string[]): string | undefined {
  const given = fold(key);
  const nearest = closest(given, folded);
  return distance(given, nearest) <= Math.max(2, given.length / 3) ? nearest : undefined;
}

/** Refuses two entries of one name. */
export function byName(entries: readonly Entry[], nameOf: (entry: Entry) => string): Map<string, Entry> {
  const section = new Map<string, Entry>();
  for (const entry of entries) {
    const name = nameOf(entry);
    const earlier = section.get(name);
    if (!earlier) section.set(name, entry);
    else if (!entry.merged) throw repeated(entry, earlier);
  }
  return section;
}

export function repeated(entry: Entry, other: Entry): Error {
  const spelling = other.key === entry.key ? "" : ` as ${quote(other.key)}`;
  return faultAt(entry.at, `${quote(entry.key)} is also given${spelling} at ${other.at}`);
}
