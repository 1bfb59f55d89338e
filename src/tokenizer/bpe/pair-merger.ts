import { BYTE_OF_CHARACTER, decodeByteLevel } from "../piece-decoder.js";
import { WholeWords } from "./whole-words.js";
import type { Wordwise } from "./word-boundaries.js";

/** Merging takes the square of a piece's length. */
const MAX_PIECE_BYTES = 256;
const NONE = 2 ** 30;
/** A slot is the left token, the right one, and the rank of their merge. */
const SLOT = 3;

const utf8 = new TextEncoder();
const bytes = new Uint8Array(MAX_PIECE_BYTES);
/** The tokens of the piece that is being merged, and the rank of each with the next. */
const [parts, ranks] = [new Int32Array(MAX_PIECE_BYTES), new Int32Array(MAX_PIECE_BYTES)];

/** Byte-pair encoding of one piece. Its tables are flat, since its time goes to cache misses. */
export class PairMerger {
  readonly #idsByByte = new Int32Array(256).fill(NONE);
  readonly #slots: Int32Array;
  readonly #mask: number;
  readonly #mergedByRank: Int32Array;
  readonly #wholeWords: WholeWords;
  /** Only for a vocabulary whose entries win over its merges. */
  readonly #wholePieces: Map<string, number> | undefined;

  constructor({ vocab, merges, ignore_merges }: Wordwise["model"]) {
    for (const [character, byte] of BYTE_OF_CHARACTER) this.#idsByByte[byte] = vocab[character] ?? NONE;
    this.#mask = 2 ** Math.ceil(Math.log2(2 * merges.length + 1)) - 1;
    this.#slots = new Int32Array(SLOT * (this.#mask + 1)).fill(NONE);
    this.#mergedByRank = new Int32Array(merges.length);
    for (const [rank, merge] of merges.entries()) {
      // The header of a merges.txt, which the library skips too.
      if (typeof merge === "string" && merge.startsWith("#version")) continue;
      const [left, right] = (typeof merge === "string" ? merge.split(" ") : merge) as [string, string];
      const pair = [vocab[left]!, vocab[right]!] as const;
      this.#slots.set([...pair, rank], this.#slotOf(...pair));
      this.#mergedByRank[rank] = vocab[left + right]!;
    }
    const pieces = Object.keys(vocab);
    this.#wholeWords = new WholeWords(pieces.length);
    this.#wholePieces = ignore_merges ? new Map() : undefined;
    for (const piece of pieces) {
      const length = readSpelling(piece);
      if (length === undefined) continue;
      this.#wholePieces?.set(decodeByteLevel(piece).toString(), vocab[piece]!);
      // Merges need not lead to every entry.
      if (ignore_merges || this.#merge(length) === 1) this.#wholeWords.add(bytes, length, vocab[piece]!);
    }
  }

  /** Appends the tokens of a stretch of `text`. False if it is too long, or the vocabulary lacks one of its bytes. */
  encode(text: string, start: number, end: number, tokens: number[]): boolean {
    const length = readBytes(text, start, end);
    if (length === undefined) return false;
    const whole = this.#wholeWords.find(bytes, length) ?? this.#wholePieces?.get(text.slice(start, end));
    if (whole !== undefined) {
      tokens.push(whole);
      return true;
    }
    const count = this.#merge(length);
    for (let at = 0; at < count; at++) tokens.push(parts[at]!);
    return count > 0;
  }

  /**
   * Turns `bytes` into `parts`: joins the pair of lowest rank, the leftmost if several, until none is left.
   * Gives the number of parts, or 0 if the vocabulary lacks a byte.
   */
  #merge(length: number): number {
    for (let at = 0; at < length; at++) {
      parts[at] = this.#idsByByte[bytes[at]!]!;
      if (parts[at] === NONE) return 0;
    }
    for (let at = 0; at < length; at++) this.#rank(at, length);
    for (let count = length; ; ) {
      let best = 0;
      for (let at = 1; at < count; at++) if (ranks[at]! < ranks[best]!) best = at;
      if (ranks[best] === NONE) return count;
      parts[best] = this.#mergedByRank[ranks[best]!]!;
      count--;
      for (let at = best + 1; at < count; at++) {
        parts[at] = parts[at + 1]!;
        ranks[at] = ranks[at + 1]!;
      }
      this.#rank(best, count);
      if (best > 0) this.#rank(best - 1, count);
    }
  }

  #rank(at: number, count: number): void {
    ranks[at] = at + 1 < count ? this.#slots[this.#slotOf(parts[at]!, parts[at + 1]!) + 2]! : NONE;
  }

  /** Where the pair is, or the empty slot where it would go. */
  #slotOf(left: number, right: number): number {
    const slots = this.#slots;
    const mixed = Math.imul(Math.imul(left, 0x9e3779b1) ^ right, 0x85ebca6b);
    for (let slot = mixed ^ (mixed >>> 15); ; slot++) {
      const at = SLOT * (slot & this.#mask);
      if (slots[at] === NONE || (slots[at] === left && slots[at + 1] === right)) return at;
    }
  }
}

/** Puts the stretch in `bytes` as UTF-8, and gives its length if it fits. */
function readBytes(text: string, start: number, end: number): number | undefined {
  if (end - start > MAX_PIECE_BYTES) return undefined;
  let highest = 0;
  for (let at = start; at < end; at++) {
    const code = text.charCodeAt(at);
    bytes[at - start] = code;
    highest |= code;
  }
  if (highest < 0x80) return end - start;
  const { read, written } = utf8.encodeInto(text.slice(start, end), bytes);
  return read === end - start ? written : undefined;
}

/** Puts in `bytes` what an entry of the vocabulary stands for, and gives its length if a piece could be that. */
function readSpelling(entry: string): number | undefined {
  if (entry === "" || entry.length > MAX_PIECE_BYTES) return undefined;
  for (let at = 0; at < entry.length; at++) {
    const byte = BYTE_OF_CHARACTER.get(entry[at]!);
    if (byte === undefined) return undefined;
    bytes[at] = byte;
  }
  return entry.length;
}
