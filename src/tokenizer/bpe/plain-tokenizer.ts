import { anyOf } from "../../common/any-of.js";
import { PairMerger } from "./pair-merger.js";
import type { Wordwise } from "./word-boundaries.js";

/**
 * ASCII, Latin, Greek, Cyrillic and common punctuation. No version of Unicode and no pattern engine differs from
 * another on these, and normalising changes none. The long s is left out, since some engines take it for an s.
 */
export const PLAIN_CHARACTERS = String.raw` -~\t\n\r\u00a1-\u017e\u0180-\u024f\u0391-\u03a1\u03a3-\u03ce\u0400-\u045f\u2010-\u2027`;

/** Gives the library's tokens for plain text, on this thread and in a fraction of the time. */
export class PlainTokenizer {
  readonly #merger: PairMerger;
  readonly #splitters: readonly RegExp[];
  readonly #markers: ReadonlyMap<string, number>;
  readonly #anyMarker: RegExp;
  readonly #anyObstacle: RegExp;

  /** `markers` are those of the `added` tokens at which any text is cut. */
  constructor({ splitters, model }: Wordwise, markers: ReadonlyMap<string, number>, added: readonly string[]) {
    this.#merger = new PairMerger(model);
    this.#splitters = splitters;
    this.#markers = markers;
    this.#anyMarker = new RegExp(`(${anyOf(markers.keys())})`);
    const others = added.filter((token) => !markers.has(token));
    this.#anyObstacle = new RegExp(`[^${PLAIN_CHARACTERS}]|${anyOf(others)}`, "g");
  }

  /** Where the text stops being plain, from `start` on: at another character, another added token, or its end. */
  endOfPlain(text: string, start: number): number {
    this.#anyObstacle.lastIndex = start;
    return this.#anyObstacle.exec(text)?.index ?? text.length;
  }

  /** Appends the tokens of a plain text. False if a piece of it is one that only the library can do. */
  encode(text: string, tokens: number[]): boolean {
    for (const [index, part] of text.split(this.#anyMarker).entries()) {
      if (index % 2 === 1) tokens.push(this.#markers.get(part)!);
      else if (!this.#split(part, 0, tokens)) return false;
    }
    return true;
  }

  #split(text: string, level: number, tokens: number[]): boolean {
    const splitter = this.#splitters[level]!;
    const isLast = level === this.#splitters.length - 1;
    splitter.lastIndex = 0;
    for (let start = 0; start < text.length; start = splitter.lastIndex) {
      if (!splitter.test(text)) return false;
      const end = splitter.lastIndex;
      const isDone = isLast
        ? this.#merger.encode(text, start, end, tokens)
        : this.#split(text.slice(start, end), level + 1, tokens);
      if (!isDone) return false;
    }
    return true;
  }
}
