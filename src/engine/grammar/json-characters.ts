import { covers } from "./automaton.js";
import { byteClass, codePointClass, literal, type Range, type Sequence } from "./rule-set.js";

const UNESCAPED_ASCII: Range[] = [
  [0x20, 0x21],
  [0x23, 0x5b],
  [0x5d, 0x7f],
];
/** One for each length in UTF-8, without the surrogates. */
const BEYOND_ASCII: Range[] = [
  [0x80, 0x7ff],
  [0x800, 0xd7ff],
  [0xe000, 0xffff],
  [0x10000, 0x10ffff],
];
const MUST_ESCAPE = [...Array(0x20).keys(), 0x22, 0x5c];

const BACKSLASH = literal("\\");
const HEX = "[0-9a-fA-F]";
const ESCAPES_BEYOND_ASCII: Sequence[] = [
  ['"0"', '"0"', "[89a-fA-F]", HEX],
  ['"0"', "[1-9a-fA-F]", HEX, HEX],
  ["[1-9a-cefA-CEF]", HEX, HEX, HEX],
  ["[dD]", "[0-7]", HEX, HEX],
  ["[dD]", "[89abAB]", HEX, HEX, BACKSLASH, '"u"', "[dD]", "[c-fC-F]", HEX, HEX],
].map((digits) => [BACKSLASH, '"u"', ...digits]);

/** What one terminal of a grammar matches. */
export type Unit = "byte" | "character";

/** The ways to write one of some characters in a JSON string. */
export function spellings(characters: readonly Range[], unit: Unit): Sequence[] {
  const ascii = within(characters, UNESCAPED_ASCII);
  const sequences = ascii.length > 0 ? [[byteClass(ascii)]] : [];
  sequences.push(...beyondAscii(characters, unit));
  for (const code of MUST_ESCAPE) {
    if (!covers(characters, [code, code])) continue;
    sequences.push(Array.from(JSON.stringify(String.fromCharCode(code)).slice(1, -1), literal));
  }
  // Nothing needs these escapes, but a model that has begun one should be able to finish it.
  if (covers(characters, [0x2f, 0x2f]) && sequences.length > 1) sequences.push([BACKSLASH, '"/"']);
  if (BEYOND_ASCII.every((range) => covers(characters, range))) sequences.push(...ESCAPES_BEYOND_ASCII);
  return sequences;
}

/** The same in text that has no escapes. */
export function plainSpellings(characters: readonly Range[], unit: Unit): Sequence[] {
  const ascii = within(characters, [[1, 0x7f]]);
  return [...(ascii.length > 0 ? [[byteClass(ascii)]] : []), ...beyondAscii(characters, unit)];
}

function beyondAscii(characters: readonly Range[], unit: Unit): Sequence[] {
  const ranges = within(characters, BEYOND_ASCII);
  return unit === "byte" || ranges.length === 0 ? ranges.flatMap(utf8Sequences) : [[codePointClass(ranges)]];
}

function within(ranges: readonly Range[], limits: readonly Range[]): Range[] {
  return limits
    .flatMap(([low, high]) => ranges.map(([first, last]): Range => [Math.max(first, low), Math.min(last, high)]))
    .filter(([first, last]) => first <= last);
}

/** Splits a range until each byte of its encoding varies independently of the others. */
function utf8Sequences([first, last]: Range): Sequence[] {
  const [low, high] = [Buffer.from(String.fromCodePoint(first)), Buffer.from(String.fromCodePoint(last))];
  for (let trailing = 1; trailing < low.length; trailing++) {
    const bits = (1 << (6 * trailing)) - 1;
    if ((first | bits) === (last | bits)) break;
    const cut = first & bits ? (first | bits) + 1 : (last & bits) === bits ? undefined : last & ~bits;
    if (cut) return [...utf8Sequences([first, cut - 1]), ...utf8Sequences([cut, last])];
  }
  return [Array.from(low, (byte, index) => byteClass([[byte, high[index]!]]))];
}
