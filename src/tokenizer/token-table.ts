import { isUtf8 } from "node:buffer";
import type { PieceDecoder } from "./piece-decoder.js";

/** What a token adds to the output: a string if that is whole characters, otherwise the raw bytes. */
export type TokenContent = string | Uint8Array;

/** The content of every token, worked out once: a call into the library costs more than sending the token does. */
export class TokenTable {
  readonly #pieces: readonly string[];
  readonly #decode: PieceDecoder;
  readonly #contents: readonly TokenContent[];

  /** `pieces` is the vocabulary by id, with "" for a token that gives no text. */
  constructor(pieces: readonly string[], decode: PieceDecoder) {
    this.#pieces = pieces;
    this.#decode = decode;
    this.#contents = pieces.map((piece) => toContent(decode(piece, false)));
  }

  get size(): number {
    return this.#contents.length;
  }

  /** "" for a special token, or an id that the tokenizer does not have. */
  content(tokenId: number): TokenContent {
    return this.#contents[tokenId] ?? "";
  }

  /** The content of a token that nothing precedes. */
  openingContent(tokenId: number): TokenContent {
    return toContent(this.#decode(this.#pieces[tokenId] ?? "", true));
  }
}

function toContent(bytes: Buffer): TokenContent {
  // Copied, as a small Buffer would keep its whole allocation pool alive.
  return isUtf8(bytes) ? bytes.toString() : Uint8Array.from(bytes);
}
