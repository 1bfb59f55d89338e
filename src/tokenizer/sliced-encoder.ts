import { Mutex } from "../common/mutex.js";
import { type EncodeLimits, TooManyTokens } from "./bounded-encoder.js";
import { endOfWord } from "./bpe/word-boundaries.js";

type Encode = (text: string, limits: EncodeLimits) => Promise<number[]>;

/** In characters. */
export const LONG_TEXT_LENGTH = 256 * 1024;
const SLICE_LENGTH = 32 * 1024;

const longTexts = new Mutex();

/**
 * For a `Wordwise` tokenizer, which gives the same tokens for a text that is cut between words. Each of the library's
 * threads keeps the memory of the longest text that it has had, which for a whole long one is about 100 MB.
 */
export function inSlices(encode: Encode): Encode {
  const encodeLong: Encode = async (text, { signal, mostTokens }) => {
    const tokens: number[] = [];
    for (let start = 0, end = 0; start < text.length; start = end) {
      signal.throwIfAborted();
      if (tokens.length > mostTokens) throw new TooManyTokens(tokens.length);
      end = endOfWord(text, start + SLICE_LENGTH);
      const limits = { signal, mostTokens: mostTokens - tokens.length };
      const ids = await encode(text.slice(start, end), limits).catch((error) => {
        throw error instanceof TooManyTokens ? new TooManyTokens(tokens.length + error.atLeast) : error;
      });
      for (const id of ids) tokens.push(id);
    }
    return tokens;
  };
  return (text, limits) =>
    text.length > LONG_TEXT_LENGTH
      ? longTexts.run(limits.signal, () => encodeLong(text, limits))
      : encode(text, limits);
}
