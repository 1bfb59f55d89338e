import { tooComplex } from "./schema-errors.js";

const MAX_RULES = 50_000;

/** Rule names, and terminals in XGrammar's EBNF. */
export type Sequence = string[];

/** Inclusive. */
export type Range = readonly [first: number, last: number];

export function literal(text: string): string {
  return JSON.stringify(text);
}

/** XGrammar reads a class as bytes, except that it takes one with a single member for a character. */
export function byteClass(ranges: readonly Range[]): string {
  const hex = (byte: number): string => `\\u${byte.toString(16).padStart(4, "0")}`;
  const members = ranges.map(([first, last]) => `${hex(first)}-${hex(last)}`).join("");
  return `[${ranges.length === 1 && ranges[0]![0] > 0x7f ? members + members : members}]`;
}

/** For a grammar whose terminals are whole characters. */
export function codePointClass(ranges: readonly Range[]): string {
  const hex = (code: number): string => `\\U${code.toString(16).padStart(8, "0")}`;
  return `[${ranges.map(([first, last]) => `${hex(first)}-${hex(last)}`).join("")}]`;
}

/** A grammar under construction. */
export class RuleSet {
  readonly #names = new Map<string, string>();
  readonly #makers = new Map<string, () => Sequence[]>();
  readonly #followers = new Map<string, string>();
  readonly #rules = new Map<string, Sequence[]>();

  /** The name of the rule for `key`. Its alternatives are asked for once, and later, so that rules can be recursive. */
  define(key: string, alternatives: () => Sequence[]): string {
    let name = this.#names.get(key);
    if (name) return name;
    if (this.#names.size >= MAX_RULES) throw tooComplex(`it needs more than ${MAX_RULES} rules`);
    name = `r${this.#names.size}`;
    this.#names.set(key, name);
    this.#makers.set(name, alternatives);
    return name;
  }

  oneOf(...alternatives: Sequence[]): string {
    return this.define(JSON.stringify(alternatives), () => alternatives);
  }

  /** Promises that `terminal` comes after the rule, which lets XGrammar rule out most tokens when it compiles. */
  followedBy(name: string, terminal: string): string {
    this.#followers.set(name, terminal);
    return name;
  }

  /** The rules that can be finished. A model that entered any other would be left with no token to pick. */
  finishable(): Set<string> {
    // Making one rule adds others, which this loop then reaches.
    for (const [name, make] of this.#makers) this.#rules.set(name, make());
    this.#makers.clear();
    const waiting = new Map<string, { owner: string; missing: number }[]>();
    const finishable = new Set<string>();
    for (const [owner, alternatives] of this.#rules) {
      for (const sequence of alternatives) {
        const needed = sequence.filter((symbol) => this.#rules.has(symbol));
        const entry = { owner, missing: needed.length };
        if (needed.length === 0) finishable.add(owner);
        for (const name of needed) (waiting.get(name) ?? waiting.set(name, []).get(name)!).push(entry);
      }
    }
    for (const name of finishable) {
      for (const entry of waiting.get(name) ?? []) if (--entry.missing === 0) finishable.add(entry.owner);
    }
    return finishable;
  }

  /** The finishable rules, each with its finishable alternatives. */
  finished(): Map<string, Sequence[]> {
    const finishable = this.finishable();
    const usable = (symbol: string): boolean => finishable.has(symbol) || !this.#rules.has(symbol);
    return new Map(
      Array.from(finishable, (name) => [name, this.#rules.get(name)!.filter((sequence) => sequence.every(usable))]),
    );
  }

  toEbnf(): string {
    const lines = Array.from(this.finished(), ([name, alternatives]) => {
      const follower = this.#followers.has(name) ? ` (= ${this.#followers.get(name)})` : "";
      return `${name} ::= (${alternatives.map((sequence) => sequence.join(" ") || '""').join(" | ")})${follower}`;
    });
    return lines.join("\n");
  }
}
