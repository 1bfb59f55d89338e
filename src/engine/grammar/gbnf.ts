// Writes a constraint in GBNF, llama.cpp's notation for grammars, with the rules that the built-in engine follows.
import { type Form, rootOf } from "./constraint-grammar.js";
import { codePointClass, literal, RuleSet, type Sequence } from "./rule-set.js";
import { tooComplex } from "./schema-errors.js";
import { StringRules } from "./string-rules.js";

const MAX_LENGTH = 8 * 1024 * 1024;
/** llama.cpp follows the rules that a rule can begin with by recursion, and newer builds refuse to go deeper than 256. */
const MAX_LEFT_DEPTH = 250;
const MAX_LEFT_PATHS = 10_000_000;
const EMPTY = literal("");

/** The rule for the whole answer is `answer`. */
export function toGbnf(form: Form): string {
  const rules = new RuleSet();
  const root = rootOf(form, rules, new StringRules(rules, "character"), inText.bind(undefined, rules));
  const finished = rules.finished();
  checkLeftEdges(finished);
  const lines = Array.from(finished, ([name, alternatives]) => `${name} ::= ${alternatives.map(written).join(" | ")}`);
  const gbnf = `answer ::= ${root}\n${lines.join("\n")}\n`;
  if (gbnf.length > MAX_LENGTH) throw tooComplex(`its grammar is longer than ${MAX_LENGTH} characters`);
  return gbnf;
}

/** A rule for each start of the trigger that the text may end in. */
function inText(rules: RuleSet, trigger: string, rest: string, single: boolean): string {
  const characters = Array.from(trigger);
  const distinct = [...new Set(characters)];
  const codes = distinct.map((character) => character.codePointAt(0)!);
  const other = codePointClass(codes.map((code) => [code, code])).replace("[", "[^");
  /** For each state so far, where each character of the trigger leads. */
  const steps: Map<string, number>[] = [];
  for (let [matched, fallback] = [0, 0]; matched < characters.length; matched++) {
    const character = characters[matched]!;
    const inherited = steps[fallback];
    fallback = inherited?.get(character) ?? 0;
    steps.push(new Map(inherited).set(character, matched + 1));
  }
  const state = (matched: number): string =>
    rules.define(`free text ${matched}`, () => {
      const step = steps[matched];
      if (!step) return [single ? [rest] : [rest, state(0)]];
      return [[], [other, state(0)], ...distinct.map((next) => [literal(next), state(step.get(next) ?? 0)])];
    });
  return state(0);
}

function written(sequence: Sequence): string {
  return sequence.map((symbol) => (symbol.startsWith('"') ? quoted(JSON.parse(symbol)) : symbol)).join(" ") || EMPTY;
}

/** GBNF lacks some of JSON's escapes. */
function quoted(text: string): string {
  const escaped = (character: string): string => `\\U${character.codePointAt(0)!.toString(16).padStart(8, "0")}`;
  return `"${text.replace(/[^ -~]|["\\]/gu, escaped)}"`;
}

/** The ways in which a rule can begin. */
interface LeftEdge {
  depth: number;
  paths: number;
  mayBeEmpty: boolean;
}

/**
 * llama-server walks every path along the rules' left edges, and serves nobody meanwhile. If a rule can begin with
 * itself, some builds answer with no grammar and no error.
 */
function checkLeftEdges(rules: ReadonlyMap<string, Sequence[]>): void {
  const known = new Map<string, LeftEdge>();
  const visit = (symbol: string, above: number): LeftEdge => {
    const alternatives = rules.get(symbol);
    if (!alternatives) return { depth: 0, paths: 0, mayBeEmpty: symbol === EMPTY };
    if (above + (known.get(symbol)?.depth ?? 0) > MAX_LEFT_DEPTH)
      throw tooComplex(`it begins with itself, or has about ${MAX_LEFT_DEPTH} optional parts in a row`);
    if (known.has(symbol)) return known.get(symbol)!;
    const edge = { depth: 0, paths: 1, mayBeEmpty: false };
    for (const sequence of alternatives) {
      const mayBeEmpty = sequence.every((each) => {
        const below = visit(each, above + 1);
        edge.depth = Math.max(edge.depth, below.depth + 1);
        edge.paths += below.paths;
        return below.mayBeEmpty;
      });
      edge.mayBeEmpty ||= mayBeEmpty;
    }
    known.set(symbol, edge);
    return edge;
  };
  let paths = 0;
  for (const name of rules.keys()) paths += visit(name, 0).paths;
  if (paths > MAX_LEFT_PATHS) throw tooComplex(`its parts can begin in more than ${MAX_LEFT_PATHS} ways`);
}
