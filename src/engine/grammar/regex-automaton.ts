import { type Automaton, addEdge, covers, MAX_STATES, minimise, type State } from "./automaton.js";
import { EVERY_CHARACTER, type Regex } from "./regex-parser.js";
import type { Range } from "./rule-set.js";
import { tooComplex } from "./schema-errors.js";

const MAX_POSITIONS = 20_000;

/** A place in a pattern. */
type Position =
  | { kind: "set"; id: number; ranges: readonly Range[]; next: Position }
  | { kind: "fork"; nexts: Position[] }
  | { kind: "ahead"; inner: Position; negated: boolean; next: Position }
  | { kind: "start" | "end"; next: Position }
  | { kind: "matched" };

/** What the rest of a text must satisfy. Equal conditions have equal keys, and become one state. */
type Condition = { key: string } & (
  | { kind: "read"; ranges: readonly Range[]; next: Position }
  | { kind: "all" | "any"; parts: Condition[] }
  | { kind: "not"; part: Condition }
  | { kind: "ends" }
);

const ALWAYS: Condition = { kind: "all", parts: [], key: "all()" };
const NEVER: Condition = { kind: "any", parts: [], key: "any()" };
const ENDS: Condition = { kind: "ends", key: "$" };
const ANYTHING: Regex = { kind: "repeat", part: { kind: "set", ranges: EVERY_CHARACTER }, min: 0, max: Infinity };

/** Accepts the texts in which every one of `patterns` finds a match. */
export function automatonOf(patterns: readonly Regex[]): Automaton {
  const counter = { positions: 0 };
  const starts = patterns.map((pattern) => link(ANYTHING, link(pattern, { kind: "matched" }, counter), counter));
  const conditions = [
    join(
      "all",
      starts.map((start) => conditionAt(start, true)),
    ),
  ];
  const indexes = new Map([[conditions[0]!.key, 0]]);
  const automaton: Automaton = [];
  for (const condition of conditions) {
    if (conditions.length > MAX_STATES) throw tooComplex(`a string needs more than ${MAX_STATES} states`);
    const state: State = { accepts: mayEnd(condition), edges: new Map() };
    for (const range of distinctRanges(condition)) {
      const next = after(condition, range);
      if (!indexes.has(next.key)) indexes.set(next.key, conditions.push(next) - 1);
      addEdge(state, indexes.get(next.key)!, range);
    }
    automaton.push(state);
  }
  return minimise(automaton);
}

/** The position at the start of `regex`, given the one that follows it. */
function link(regex: Regex, next: Position, counter: { positions: number }): Position {
  if (++counter.positions > MAX_POSITIONS) throw tooComplex("a pattern or a length repeats too much");
  switch (regex.kind) {
    case "set":
      return { kind: "set", id: counter.positions, ranges: regex.ranges, next };
    case "sequence":
      return regex.parts.reduceRight((rest, part) => link(part, rest, counter), next);
    case "choice":
      return { kind: "fork", nexts: regex.parts.map((part) => link(part, next, counter)) };
    case "ahead":
      return { kind: "ahead", inner: link(regex.part, { kind: "matched" }, counter), negated: regex.negated, next };
    case "repeat": {
      const { part, min, max } = regex;
      let rest = next;
      if (max === Infinity) {
        rest = { kind: "fork", nexts: [next] };
        rest.nexts.push(link(part, rest, counter));
      } else {
        for (let count = min; count < max; count++) rest = { kind: "fork", nexts: [next, link(part, rest, counter)] };
      }
      for (let count = 0; count < min; count++) rest = link(part, rest, counter);
      return rest;
    }
    default:
      return { kind: regex.kind, next };
  }
}

/** `passed` stops a loop that reads nothing. */
function conditionAt(position: Position, atStart: boolean, passed = new Set<Position>()): Condition {
  if (passed.has(position)) return NEVER;
  passed.add(position);
  const follow = (next: Position): Condition => conditionAt(next, atStart, passed);
  // What lies past an assertion holds only together with it, so it must stay open to the other ways there.
  const both = (first: Condition, next: Position): Condition =>
    join("all", [first, conditionAt(next, atStart, new Set(passed))]);
  switch (position.kind) {
    case "set":
      return { kind: "read", ranges: position.ranges, next: position.next, key: String(position.id) };
    case "fork":
      return join("any", position.nexts.map(follow));
    case "ahead": {
      const inner = conditionAt(position.inner, atStart);
      return both(position.negated ? negate(inner) : inner, position.next);
    }
    case "start":
      return atStart ? follow(position.next) : NEVER;
    case "end":
      return both(ENDS, position.next);
    default:
      return ALWAYS;
  }
}

function join(kind: "all" | "any", conditions: Condition[]): Condition {
  const decisive = kind === "all" ? NEVER : ALWAYS;
  const flat = conditions.flatMap((condition) => (condition.kind === kind ? condition.parts : condition));
  const byKey = new Map(flat.map((part) => [part.key, part]));
  if (byKey.has(decisive.key)) return decisive;
  const parts = [...byKey.values()];
  return parts.length === 1 ? parts[0]! : { kind, parts, key: `${kind}(${[...byKey.keys()].sort()})` };
}

function negate(part: Condition): Condition {
  if (part.key === ALWAYS.key) return NEVER;
  return part.key === NEVER.key ? ALWAYS : { kind: "not", part, key: `!${part.key}` };
}

function mayEnd(condition: Condition): boolean {
  if (condition.kind === "all") return condition.parts.every(mayEnd);
  if (condition.kind === "any") return condition.parts.some(mayEnd);
  return condition.kind === "not" ? !mayEnd(condition.part) : condition.kind === "ends";
}

/** What is left of `condition` after any character of `range`. */
function after(condition: Condition, range: Range): Condition {
  if (condition.kind === "ends") return NEVER;
  if (condition.kind === "not") return negate(after(condition.part, range));
  if (condition.kind === "read") return covers(condition.ranges, range) ? conditionAt(condition.next, false) : NEVER;
  return join(
    condition.kind,
    condition.parts.map((part) => after(part, range)),
  );
}

/** All characters, cut wherever `condition` might tell two neighbours apart. */
function distinctRanges(condition: Condition): Range[] {
  const sets = (part: Condition): readonly Range[] => {
    if (part.kind === "ends") return [];
    if (part.kind === "read") return part.ranges;
    return part.kind === "not" ? sets(part.part) : part.parts.flatMap(sets);
  };
  const edges = new Set([...EVERY_CHARACTER, ...sets(condition)].flatMap(([first, last]) => [first, last + 1]));
  const cuts = [...edges].sort((a, b) => a - b);
  const ranges = cuts.slice(1).map((cut, index): Range => [cuts[index]!, cut - 1]);
  return ranges.filter((range) => covers(EVERY_CHARACTER, range));
}
