import { setMaxListeners } from "node:events";
import type { Encoding, Tokenizer } from "tokenizers";
import { Mutex, Semaphore } from "../common/mutex.js";

/** What bounds the tokenizing of a client's text. */
export interface EncodeLimits {
  signal: AbortSignal;
  /** A long text that is sure to have more tokens is not finished. */
  mostTokens: number;
}

export const NO_LIMITS: EncodeLimits = { signal: new AbortController().signal, mostTokens: Number.POSITIVE_INFINITY };
setMaxListeners(0, NO_LIMITS.signal);

export class TooManyTokens extends Error {
  constructor(readonly atLeast: number) {
    super(`the text has over ${atLeast} tokens`);
  }
}

/** In bytes of UTF-8, of which each is one token at worst. */
const SHORT_BYTES = 16 * 1024;
const MEDIUM_BYTES = 256 * 1024;
/** In characters. */
const SLICE_LENGTH = 32 * 1024;
/** A cut in the middle of a word or a marker can add tokens, though never nearly this many. */
export const MAX_TOKENS_PER_CUT = 128;

// For the whole process. The library takes hundreds of bytes for each token, and a short text waits for no long one.
const [shortTexts, mediumTexts, longTexts] = [new Semaphore(8), new Semaphore(2), new Mutex()];

/**
 * Tokenizes on the library's threads, where a call cannot be cancelled. So texts wait here, and a long one that may not
 * fit is first counted slice by slice, which can stop.
 */
export async function encodeBounded(
  tokenizer: Tokenizer,
  text: string,
  addSpecialTokens: boolean,
  { signal, mostTokens }: EncodeLimits,
): Promise<number[]> {
  const encode = async (part: string): Promise<number[]> =>
    takeIds(await tokenizer.encode(part, null, { addSpecialTokens }));
  const bytes = Buffer.byteLength(text);
  if (bytes <= MEDIUM_BYTES) return (bytes <= SHORT_BYTES ? shortTexts : mediumTexts).run(signal, () => encode(text));
  return longTexts.run(signal, async () => {
    let atLeast = 0;
    // It ends early once the rest could not pass the limit, even at a token for each byte.
    for (let start = 0, left = bytes; left > 0 && atLeast + left > mostTokens; start += SLICE_LENGTH) {
      const slice = text.slice(start, start + SLICE_LENGTH);
      atLeast += (await encode(slice)).length - MAX_TOKENS_PER_CUT;
      left -= Buffer.byteLength(slice);
      signal.throwIfAborted();
      if (atLeast > mostTokens) throw new TooManyTokens(atLeast);
    }
    return encode(text);
  });
}

/**
 * An encoding's memory is native, so the garbage collector feels no need to free it, and the library has no call that
 * does. Truncating keeps what is cut off as overflow, and truncating again replaces that overflow.
 */
function takeIds(encoding: Encoding): number[] {
  const ids = encoding.getIds();
  if (ids.length > 256) {
    encoding.truncate(0);
    encoding.pad(2);
    encoding.truncate(1);
  }
  return ids;
}
