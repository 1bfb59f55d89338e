import { isUtf8 } from "node:buffer";
import type { OutsideContext } from "../outside-engine.js";

/** A run this long is searched no further. Real ones have two or three tokens. */
const MAX_STEPS = 10_000;

/**
 * llama-server sends no chunk for a token that leaves the text inside a character. The next chunk has all the bytes
 * since the last one, and a count, but only its own id. This finds the missing ids from those.
 */
export class DroppedTokens {
  /** By their bytes in latin1. Only these can end inside a character that they, or the tokens before them, began. */
  readonly #fragments = new Map<string, number>();

  constructor(private readonly vocabulary: OutsideContext["vocabulary"]) {
    for (let token = vocabulary.vocabSize - 1; token >= 0; token--) {
      const bytes = vocabulary.tokenBytes(token);
      if (!isUtf8(bytes)) this.#fragments.set(Buffer.from(bytes).toString("latin1"), token);
    }
  }

  /**
   * `count` tokens that each end inside a character, and with `last` spell `text`. If there are two such spellings, it
   * is the one with the longer tokens first, as BPE merges them. Undefined if the bytes were not valid UTF-8.
   */
  recover(text: string, count: number, last: number): number[] | undefined {
    const bytes = Buffer.from(text);
    const lastBytes = this.vocabulary.tokenBytes(last);
    const end = bytes.length - lastBytes.length;
    if (end < count || !bytes.subarray(end).equals(lastBytes)) return undefined;
    let steps = 0;
    const spell = (from: number, left: number): number[] | undefined => {
      if (left === 0) return from === end ? [] : undefined;
      for (let to = end - left + 1; to > from && steps++ < MAX_STEPS; to--) {
        const isInsideCharacter = (bytes[to]! & 0xc0) === 0x80;
        const token = isInsideCharacter ? this.#fragments.get(bytes.toString("latin1", from, to)) : undefined;
        const rest = token === undefined ? undefined : spell(to, left - 1);
        if (rest) return [token!, ...rest];
      }
      return undefined;
    };
    return spell(0, count);
  }
}
