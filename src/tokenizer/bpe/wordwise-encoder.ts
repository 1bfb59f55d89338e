import { pace } from "../../common/pace.js";
import { type EncodeLimits, NO_LIMITS } from "../bounded-encoder.js";
import type { PlainTokenizer } from "./plain-tokenizer.js";
import { endOfWord } from "./word-boundaries.js";

/** Plain text is tokenized on the event loop, so a longer one goes to the library's threads whole. */
const MAX_TEXT_LENGTH = 128 * 1024;

/** Words that are not plain, and how many of the other words' tokens come before them. */
interface Gap {
  text: string;
  at: number;
}

/** For a `Wordwise` tokenizer: leaves to the library only the words that are not plain. */
export class WordwiseEncoder {
  constructor(
    private readonly plain: PlainTokenizer,
    private readonly encodeWhole: (text: string, limits: EncodeLimits) => Promise<number[]>,
    private readonly byteLengthOf: (tokenId: number) => number,
  ) {}

  async encode(text: string, limits = NO_LIMITS): Promise<number[]> {
    if (text.length > MAX_TEXT_LENGTH) return this.encodeWhole(text, limits);
    await pace(text.length / 10);
    limits.signal.throwIfAborted();
    const tokens: number[] = [];
    const gaps: Gap[] = [];
    for (let start = 0; start < text.length; ) {
      const [gapStart, gapEnd] = wordAround(text, start, this.plain.endOfPlain(text, start));
      if (gapStart > start && !this.plain.encode(text.slice(start, gapStart), tokens))
        return this.encodeWhole(text, limits);
      if (gapEnd > gapStart) gaps.push({ text: text.slice(gapStart, gapEnd), at: tokens.length });
      start = gapEnd;
    }
    if (gaps.length === 0) return tokens;
    if (tokens.length === 0) return this.encodeWhole(text, limits);
    return (await this.#fill(gaps, tokens, limits)) ?? this.encodeWhole(text, limits);
  }

  /**
   * One call does for all gaps, as they keep their order and so are cut in the same places again.
   * Undefined if the tokens do not spell them, as when the vocabulary lacks a byte.
   */
  async #fill(gaps: readonly Gap[], tokens: readonly number[], limits: EncodeLimits): Promise<number[] | undefined> {
    const joined = gaps.map(({ text }) => text).join("");
    if (joined.normalize("NFC") !== joined) return undefined;
    const ids = await this.encodeWhole(joined, limits);
    const all: number[] = [];
    let [nextToken, nextId] = [0, 0];
    for (const { text, at } of gaps) {
      while (nextToken < at) all.push(tokens[nextToken++]!);
      let bytesLeft = Buffer.byteLength(text);
      for (; bytesLeft > 0 && nextId < ids.length; nextId++) {
        all.push(ids[nextId]!);
        bytesLeft -= this.byteLengthOf(ids[nextId]!);
      }
      if (bytesLeft !== 0) return undefined;
    }
    return nextId === ids.length ? all.concat(tokens.slice(nextToken)) : undefined;
  }
}

/** The start and end of the word that holds `position`. `from` is the start of that word or of an earlier one. */
function wordAround(text: string, from: number, position: number): [number, number] {
  if (position === text.length) return [position, position];
  for (let start = from; ; ) {
    const end = endOfWord(text, start);
    if (end > position) return [start, end];
    start = end;
  }
}
