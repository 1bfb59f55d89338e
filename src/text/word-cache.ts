import type { AsciiTokenizer } from "./ascii-tokenizer.js";
import { endOfWord } from "./word-boundaries.js";

/** About 30 MB. Past it the cache starts afresh, and common words are back within a few prompts. */
const MAX_WORDS = 200_000;
/** What a salt and its empty map weigh. */
const WORDS_PER_SALT = 8;
const MAX_WORD_LENGTH = 32;
/** Looking up holds the event loop, so a longer text goes to the library's threads whole. */
const MAX_TEXT_LENGTH = 256 * 1024;
/** So does merging, and new words past this many characters go there too. */
const MAX_ASCII_LENGTH = 16 * 1024;

/** Most words are one token, and a number takes no memory of its own. */
type Tokens = number | number[];

/** For a `Wordwise` tokenizer: looks words up, and tokenizes only those that are new. */
export class WordCache {
  /** Only equal salts share words, since the time that this takes would tell one tenant of another's. */
  readonly #bySalt = new Map<string, Map<string, Tokens>>();
  #size = 0;

  constructor(
    private readonly ascii: AsciiTokenizer,
    private readonly encodeWhole: (text: string) => Promise<number[]>,
    private readonly byteLengthOf: (tokenId: number) => number,
  ) {}

  async encode(text: string, salt: string): Promise<number[]> {
    if (text.length > MAX_TEXT_LENGTH || text.normalize("NFC") !== text) return this.encodeWhole(text);
    const known = this.#bySalt.get(salt);
    const words: (Tokens | string)[] = [];
    const fresh = new Map<string, Tokens>();
    for (let start = 0; start < text.length; ) {
      const word = text.slice(start, endOfWord(text, start));
      const tokens = known?.get(word);
      if (tokens === undefined) fresh.set(word, 0);
      words.push(tokens ?? word);
      start += word.length;
    }
    if (fresh.size > 0 && !(await this.#learn(fresh, salt))) return this.encodeWhole(text);
    const all: number[] = [];
    for (const word of words) {
      const tokens = typeof word === "string" ? fresh.get(word)! : word;
      if (typeof tokens === "number") all.push(tokens);
      else for (const token of tokens) all.push(token);
    }
    return all;
  }

  /** Fills in the words' tokens. False if they do not spell them, as when the vocabulary lacks a byte. */
  async #learn(fresh: Map<string, Tokens>, salt: string): Promise<boolean> {
    const hard: string[] = [];
    let asciiLeft = MAX_ASCII_LENGTH;
    for (const word of fresh.keys()) {
      asciiLeft -= word.length;
      const tokens = asciiLeft >= 0 ? this.ascii.encode(word) : undefined;
      if (tokens) fresh.set(word, compact(tokens));
      else hard.push(word);
    }
    // One call does for all, as they keep their order and so are cut in the same places again.
    const ids = hard.length > 0 ? await this.encodeWhole(hard.join("")) : [];
    let end = 0;
    for (const word of hard) {
      const start = end;
      let bytesLeft = Buffer.byteLength(word);
      while (bytesLeft > 0 && end < ids.length) bytesLeft -= this.byteLengthOf(ids[end++]!);
      if (bytesLeft !== 0) return false;
      fresh.set(word, compact(ids.slice(start, end)));
    }
    if (end < ids.length) return false;
    this.#keep(fresh, salt);
    return true;
  }

  #keep(fresh: ReadonlyMap<string, Tokens>, salt: string): void {
    if (this.#size + fresh.size > MAX_WORDS) {
      this.#bySalt.clear();
      this.#size = 0;
    }
    const known = this.#bySalt.get(salt) ?? new Map<string, Tokens>();
    this.#size += fresh.size + (this.#bySalt.has(salt) ? 0 : WORDS_PER_SALT);
    this.#bySalt.set(salt, known);
    for (const [word, tokens] of fresh) {
      // A copy, since a slice would keep its whole prompt alive.
      if (word.length <= MAX_WORD_LENGTH) known.set(Buffer.from(word).toString(), tokens);
    }
  }
}

function compact(tokens: number[]): Tokens {
  return tokens.length === 1 ? tokens[0]! : tokens.slice();
}
