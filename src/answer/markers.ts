// A marker is a text in which white space matches any white space or none, and these stand for what varies:
// {name} a tool's name, {key} an argument's name, {id} a word that is passed over, and {end} the end of the answer.
// Every part has a greatest length, so a search takes bounded time, and holds back a bounded amount of text.
import { anyOf } from "../common/any-of.js";

/** The most white space that is held back in case a marker follows it. */
export const MAX_GAP = 256;

/** White space as JSON has it. */
export const LEADING_SPACE = /^[ \n\r\t]+/;

const GAP = `[ \\n\\r\\t]{0,${MAX_GAP}}(?![ \\n\\r\\t])`;
const PARTS = /\{(?:name|key|id|end)\}|\s+|./gs;
const WORDS: Readonly<Record<string, string>> = {
  "{name}": "[\\w.:-]{1,128}(?!\\w)",
  "{key}": '[^<>"=\\n]{1,256}',
};
const ID = "[\\w-]{0,64}(?![\\w-])";

/** The text that has arrived and has not been read. */
export class Input {
  /** `isLast` if the model has ended its answer, so that nothing is worth waiting for. */
  constructor(
    public text = "",
    public isLast = false,
  ) {}

  take(length = this.text.length): string {
    const taken = this.text.slice(0, length);
    this.text = this.text.slice(length);
    return taken;
  }
}

export interface Marker<Meaning> {
  meaning: Meaning;
  pattern: string;
  /** What must follow, and is left unread. */
  ahead?: string;
  /** Whether it counts only in the first column. */
  startsLine?: boolean;
}

export interface Match<Meaning> {
  meaning: Meaning;
  /** As it was written, with the white space before it. */
  text: string;
  /** What stood for `{name}` or `{key}`. */
  word: string;
}

/** Finds markers in streamed text. What it finds does not depend on how the text is cut. An earlier marker wins. */
export class MarkerSet<Meaning> {
  readonly #patterns: (RegExp | undefined)[] = [];

  constructor(private readonly markers: readonly Marker<Meaning>[]) {}

  get isEmpty(): boolean {
    return this.markers.length === 0;
  }

  /** Takes the marker that comes next, if one does. "wait" if it is too early to say. */
  expect(input: Input): Match<Meaning> | "wait" | undefined {
    const found = this.#search(input, true);
    return found ? (this.#take(input, found) ?? "wait") : undefined;
  }

  /** Takes the text up to the first marker, and the marker. What may yet become one stays unread. */
  find(input: Input): { before: string; match: Match<Meaning> | undefined } {
    const found = this.#search(input, false);
    const before = input.take(found?.index);
    return { before, match: found && input.text !== "" ? this.#take(input, found) : undefined };
  }

  #search({ text, isLast }: Input, isAnchored: boolean): RegExpExecArray | null {
    const slot = (isLast ? 2 : 0) + (isAnchored ? 1 : 0);
    let pattern = this.#patterns[slot];
    if (!pattern) {
      const choices = this.markers.map((marker) => sourceOf(marker, isLast)).join("|") || "(?!)";
      pattern = this.#patterns[slot] = new RegExp(`${isAnchored ? "^" : ""}${GAP}(?:${choices})`);
    }
    return pattern.exec(text);
  }

  #take(input: Input, found: RegExpExecArray): Match<Meaning> | undefined {
    const index = this.markers.findIndex((_, at) => found[2 * at + 2] !== undefined);
    if (index < 0) return undefined;
    return {
      meaning: this.markers[index]!.meaning,
      text: input.take(found[0].length),
      word: found[2 * index + 1] ?? "",
    };
  }
}

/**
 * Has two groups: the word, and an empty one that takes part only if the marker is whole. Until the answer has ended,
 * each part may match the end of the input instead, so that the start of a marker is found too.
 */
function sourceOf({ pattern, ahead, startsLine }: Marker<unknown>, isLast: boolean): string {
  const orEnd = (source: string): string => (isLast ? source : `(?:${source}|$)`);
  const own: string[] = (ahead === undefined ? pattern.trim() : pattern.trimStart()).match(PARTS) ?? [];
  const parts = ahead === undefined ? own : [...own, " ", ...(ahead.trim().match(PARTS) ?? [])];
  const wordAt = parts.findIndex((part) => part in WORDS);
  const sources = parts.map((part, index) => {
    const whole = index === parts.length - 1 ? "()" : "";
    if (part === "{end}") return isLast ? `$${whole}` : `(?:(?!)${whole}|$)`;
    if (part.trim() === "") return GAP;
    const source = part === "{id}" ? ID : (WORDS[part] ?? anyOf([part]));
    return orEnd((index === wordAt ? `(${source})` : source) + whole);
  });
  const lead = (wordAt < 0 ? "()" : "") + (startsLine ? orEnd("(?<=\\n)") : "");
  return `${lead}${sources.slice(0, own.length).join("")}(?=${sources.slice(own.length).join("")})`;
}

/** The parts of a closing text, each of which a model may leave out. */
export function closersIn(text: string): string[] {
  return text.match(/<[^<>]+>|\[\/?[A-Z_]+\]|[^\s<]+|</g) ?? [];
}
