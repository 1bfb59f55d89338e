// Counting to a string's maxLength in the grammar takes a state for each character, and XGrammar tries the whole
// vocabulary in each: seconds for a limit of 200. So a long string is counted here. The vocabulary gains marker tokens
// that no model can pick, and the grammar allows one of them throughout such a string. The mask thus tells which
// budget applies, and accepting the marker, once the budget is spent, makes the grammar close the string.
import { isAllowed } from "./token-bitmask.js";
import { unpackVocabulary, type Vocabulary } from "./vocabulary.js";

/** The token that opens a string is picked before its marker shows, so none may hold more than this after a quote. */
export const LEAST_BUDGET = 16;
export const MAX_BUDGETS = 255;
/** A byte that never occurs in UTF-8. */
export const MARKER_BYTE = 0xff;

const QUOTE = 0x22;
const BACKSLASH = 0x5c;

/** The tokens as XGrammar gets them. Marker `i` stands for budget `i`; the last stands for none. */
export function withMarkers(vocabulary: Vocabulary): Uint8Array[] {
  const tokens = unpackVocabulary(vocabulary).map((token) => {
    const quote = token.indexOf(QUOTE);
    const barred = token.includes(MARKER_BYTE) || (quote >= 0 && token.length - quote - 1 > LEAST_BUDGET);
    return barred ? token.subarray(0, 0) : token;
  });
  for (let index = 0; index <= MAX_BUDGETS; index++) tokens.push(Uint8Array.of(MARKER_BYTE, index));
  return tokens;
}

/** How far an answer is into its latest string. */
interface Place {
  characters: number;
  /** The bytes still to come of the last character. */
  owed: number;
  /** As much of an escape as has been read. */
  escape: string;
}

export class StringBudget {
  readonly #place: Place = { characters: 0, owed: 0, escape: "" };
  #left = Infinity;

  constructor(
    private readonly vocabulary: Vocabulary,
    private readonly budgets: readonly number[],
  ) {}

  /** Learns the budget from the next token's mask. Returns the marker to accept if it is spent. */
  read(words: Int32Array): number | undefined {
    const first = this.vocabulary.ends.length;
    let marker: number | undefined;
    this.#left = Infinity;
    // Text between tags allows every token.
    if (isAllowed(words, first + MAX_BUDGETS)) return undefined;
    for (const [index, budget] of this.budgets.entries()) {
      const left = budget - this.#place.characters;
      if (isAllowed(words, first + index) && left < this.#left) [this.#left, marker] = [left, first + index];
    }
    return this.#left <= 0 && this.#place.owed === 0 ? marker : undefined;
  }

  fits(token: number): boolean {
    const { bytes, ends } = this.vocabulary;
    const [start, end] = [ends[token - 1] ?? 0, ends[token]!];
    if (end - start <= this.#left) return true;
    const place = { characters: 0, owed: this.#place.owed, escape: this.#place.escape };
    for (let index = start; index < end && place.characters <= this.#left; index++) {
      if (step(place, bytes[index]!)) return true;
    }
    return place.characters <= this.#left;
  }

  mask(logits: Float32Array): void {
    const left = this.#left;
    if (left === Infinity) return;
    const { ends } = this.vocabulary;
    for (let token = 0, start = 0; token < ends.length; start = ends[token++]!) {
      if (ends[token]! - start > left && logits[token] !== -Infinity && !this.fits(token)) logits[token] = -Infinity;
    }
  }

  advance(token: number): void {
    const { bytes, ends } = this.vocabulary;
    for (const byte of bytes.subarray(ends[token - 1] ?? 0, ends[token])) step(this.#place, byte);
  }
}

/** Tells whether the byte opens or closes a string. */
function step(place: Place, byte: number): boolean {
  if (byte === QUOTE && place.escape !== "\\") {
    place.characters = place.owed = 0;
    place.escape = "";
    return true;
  }
  if (place.owed === 0) {
    place.characters++;
    place.owed = byte === BACKSLASH ? 1 : byte < 0xc0 ? 0 : byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
    place.escape = byte === BACKSLASH ? "\\" : "";
    return false;
  }
  place.owed--;
  if (place.escape) {
    place.escape += String.fromCharCode(byte);
    if (place.escape === "\\u") place.owed = 4;
    // The first half of a surrogate pair.
    else if (/^\\ud[89ab]$/i.test(place.escape)) place.owed += 6;
  }
  return false;
}
