import { anyOf } from "./any-of.js";
import type { Wordwise } from "./word-boundaries.js";

/** Merging takes the square of a piece's length. */
const MAX_LENGTH = 160;
/** Here, no version of Unicode and no engine's idea of white space differs from another's. */
const PLAIN = /^[ -~\t\n\r]*$/;
const NO_MERGE = 2 ** 30;

/**
 * Gives the library's tokens for a short text in ASCII, by byte-pair merges. A chat's turn has a few dozen new words,
 * and a trip to the library's threads costs several times as much as they do.
 */
export class AsciiTokenizer {
  readonly #splitters: readonly RegExp[];
  readonly #markers: ReadonlyMap<string, number>;
  readonly #anyMarker: RegExp;
  readonly #anyAdded: RegExp;
  readonly #idsByCode: (number | undefined)[];
  /** Only for a vocabulary whose entries win over its merges. */
  readonly #wholePieces: ReadonlyMap<string, number> | undefined;
  /** By the left token, then the right. */
  readonly #ranks: (Map<number, number> | undefined)[];
  readonly #mergedByRank: Int32Array;

  /** `markers` are those of the `added` tokens at which any text is cut. */
  constructor({ splitters, model }: Wordwise, markers: ReadonlyMap<string, number>, added: readonly string[]) {
    this.#splitters = splitters;
    this.#markers = markers;
    this.#anyMarker = new RegExp(`(${anyOf(markers.keys())})`);
    this.#anyAdded = new RegExp(anyOf(added));
    const ids = new Map<string, number>();
    for (const piece in model.vocab) if (/^[!-~ĉĊčĠ]+$/.test(piece)) ids.set(piece, model.vocab[piece]!);
    this.#wholePieces = model.ignore_merges ? ids : undefined;
    this.#idsByCode = Array.from({ length: 128 }, (_, code) => ids.get(spell(String.fromCharCode(code))));
    this.#ranks = Array.from({ length: [...ids.values()].reduce((most, id) => Math.max(most, id + 1), 0) });
    this.#mergedByRank = new Int32Array(model.merges.length);
    for (const [rank, merge] of model.merges.entries()) {
      const [left = "", right = ""] = typeof merge === "string" ? merge.split(" ") : merge;
      const [leftId, merged] = [ids.get(left), ids.get(left + right)];
      if (leftId === undefined || merged === undefined) continue;
      this.#ranks[leftId] ??= new Map();
      this.#ranks[leftId].set(ids.get(right)!, rank);
      this.#mergedByRank[rank] = merged;
    }
  }

  /** Undefined for a text that only the library can do. */
  encode(text: string): number[] | undefined {
    if (text.length > MAX_LENGTH || !PLAIN.test(text)) return undefined;
    const tokens: number[] = [];
    for (const part of this.#anyAdded.test(text) ? text.split(this.#anyMarker) : [text]) {
      const marker = this.#markers.get(part);
      if (marker !== undefined) tokens.push(marker);
      else if (this.#anyAdded.test(part) || !this.#split(part, 0, tokens)) return undefined;
    }
    return tokens;
  }

  #split(text: string, level: number, tokens: number[]): boolean {
    const splitter = this.#splitters[level];
    if (!splitter) return this.#merge(text, tokens);
    for (const piece of text.match(splitter) ?? []) if (!this.#split(piece, level + 1, tokens)) return false;
    return true;
  }

  /** Joins the pair of lowest rank, the leftmost if several, until none is left. False if a character has no token. */
  #merge(piece: string, tokens: number[]): boolean {
    const whole = this.#wholePieces?.get(spell(piece));
    if (whole !== undefined) return tokens.push(whole) > 0;
    for (let at = 0; at < piece.length; at++) {
      const id = this.#idsByCode[piece.charCodeAt(at)];
      if (id === undefined) return false;
      parts[at] = id;
    }
    let count = piece.length;
    for (let at = 0; at < count; at++) this.#rankPair(at, count);
    for (;;) {
      let best = 0;
      for (let at = 1; at < count; at++) if (pairRanks[at]! < pairRanks[best]!) best = at;
      if (pairRanks[best] === NO_MERGE) break;
      parts[best] = this.#mergedByRank[pairRanks[best]!]!;
      count--;
      for (let at = best + 1; at < count; at++) {
        parts[at] = parts[at + 1]!;
        pairRanks[at] = pairRanks[at + 1]!;
      }
      this.#rankPair(best, count);
      if (best > 0) this.#rankPair(best - 1, count);
    }
    for (let at = 0; at < count; at++) tokens.push(parts[at]!);
    return true;
  }

  #rankPair(at: number, count: number): void {
    pairRanks[at] = at + 1 < count ? (this.#ranks[parts[at]!]?.get(parts[at + 1]!) ?? NO_MERGE) : NO_MERGE;
  }
}

/** The piece that is being merged, and the rank of each token with the next. */
const [parts, pairRanks] = [new Int32Array(MAX_LENGTH), new Int32Array(MAX_LENGTH)];

/** A byte-level vocabulary writes white space 256 code points up. */
function spell(text: string): string {
  return text.replace(/\s/g, (space) => String.fromCharCode(space.charCodeAt(0) + 256));
}
