import type { Range } from "./rule-set.js";

export type Regex =
  | { kind: "set"; ranges: Range[] }
  | { kind: "sequence" | "choice"; parts: Regex[] }
  | { kind: "repeat"; part: Regex; min: number; max: number }
  | { kind: "ahead"; part: Regex; negated: boolean }
  | { kind: "start" | "end" };

/** Valid, but beyond what an automaton here can do. The message names the construct. */
export class UnsupportedRegex extends Error {}

const GROUP = /\((?:\?(?:[:=!]|<[=!]|<[^>]*>))?/y;
const QUANTIFIER = /(?:[*+?]|\{(\d+)(,(\d*))?\})\??/y;
const ONE_CHARACTER =
  /\[(?:\\.|[^\]\\])*\]|\\(?:[pPu]\{[^}]*\}|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[\da-fA-F]{4}|x[\da-fA-F]{2}|c[a-zA-Z]|.)|./suy;

/** Throws a SyntaxError if `source` is no ECMAScript pattern. */
export function toRegExp(source: string): RegExp {
  // Many schemas escape characters that the u flag does not let them, such as "\_".
  return new RegExp(source, compiles(source, "u") ? "u" : "");
}

/** Reads the structure of an ECMAScript pattern. Throws a SyntaxError if it is not one. */
export function parseRegex(source: string): Regex {
  const { flags } = toRegExp(source);
  const sets = new Map<string, Range[]>();
  let position = 0;

  function take(pattern: RegExp): RegExpExecArray | null {
    pattern.lastIndex = position;
    const match = pattern.exec(source);
    if (match) position = pattern.lastIndex;
    return match;
  }

  function choice(): Regex {
    const parts: Regex[] = [];
    do {
      const sequence: Regex[] = [];
      while (position < source.length && !"|)".includes(source[position]!)) sequence.push(quantified(atom()));
      parts.push({ kind: "sequence", parts: sequence });
    } while (source[position++] === "|");
    return { kind: "choice", parts };
  }

  function quantified(part: Regex): Regex {
    const match = take(QUANTIFIER);
    if (!match) return part;
    const [[sign], min, comma, max] = match;
    if (!min) return { kind: "repeat", part, min: sign === "+" ? 1 : 0, max: sign === "?" ? 1 : Infinity };
    return { kind: "repeat", part, min: Number(min), max: Number(comma ? max || Infinity : min) };
  }

  function atom(): Regex {
    const group = take(GROUP)?.[0];
    if (group === "(?<=" || group === "(?<!") throw new UnsupportedRegex("a lookbehind");
    if (group === "(?=" || group === "(?!") return { kind: "ahead", part: choice(), negated: group === "(?!" };
    if (group) {
      if (source[position] === "?") throw new UnsupportedRegex("a group with flags");
      return choice();
    }
    const text = take(ONE_CHARACTER)![0];
    if (text === "^" || text === "$") return { kind: text === "^" ? "start" : "end" };
    if (/^\\[bB]/.test(text)) throw new UnsupportedRegex("a word boundary");
    if (/^\\[1-9k]/.test(text)) throw new UnsupportedRegex("a backreference");
    if (!flags && /\\[pPAZz]|\\u\{/.test(text)) throw new UnsupportedRegex("an escape of another dialect");
    if (!sets.has(text)) sets.set(text, membersOf(text, flags));
    return { kind: "set", ranges: sets.get(text)! };
  }

  return choice();
}

function compiles(source: string, flags: string): boolean {
  try {
    new RegExp(source, flags);
    return true;
  } catch {
    return false;
  }
}

/** UTF-8 cannot hold surrogates. */
export const EVERY_CHARACTER: Range[] = [
  [0, 0xd7ff],
  [0xe000, 0x10ffff],
];

let alphabets: string[] | undefined;

/** Asks JavaScript which characters a class or an escape matches, so that the two cannot disagree. */
function membersOf(atom: string, flags: string): Range[] {
  const plain = /^(?:[^\\[.]|\\[^\w])$/u.test(atom) && atom.replace(/^\\/, "").codePointAt(0);
  if (plain) return [[plain, plain]];
  alphabets ??= EVERY_CHARACTER.map(spell);
  const pattern = new RegExp(`(?:${atom}){1,4096}`, `g${flags}`);
  const ranges: Range[] = [];
  // Where every character that the atom spells is ASCII and nothing is negated, the rest need not be tried.
  const onlyAscii = /^(?:\\[dw]|\[(?!\^)(?:[ -[^-~]|\\[dw -/])*\])$/.test(atom);
  const [low, high] = alphabets as [string, string];
  // Without the u flag a character beyond U+FFFF would count as two.
  for (const alphabet of onlyAscii ? [low.slice(0, 0x80)] : [low, flags ? high : high.slice(0, 0x2000)]) {
    for (const [run] of alphabet.matchAll(pattern)) {
      const last = Array.from(run.slice(-2)).at(-1)!.codePointAt(0)!;
      const first = run.codePointAt(0)!;
      ranges.push([ranges.at(-1)?.[1] === first - 1 ? ranges.pop()![0] : first, last]);
    }
  }
  return ranges;
}

function spell([first, last]: Range): string {
  const pieces: string[] = [];
  for (let start = first; start <= last; start += 2048) {
    const codes: number[] = [];
    for (let code = start; code < start + 2048; code++) codes.push(code);
    pieces.push(String.fromCodePoint(...codes));
  }
  return pieces.join("");
}
