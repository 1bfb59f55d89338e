import { TextDecoder } from "node:util";
import type { TokenTable } from "./token-table.js";

/** A UTF-8 character has at most four bytes, so an unfinished one lies within this many tokens. */
const MAX_UNFINISHED_TOKENS = 3;

/**
 * Turns one answer's tokens into text as they arrive. A character that spans tokens comes out whole, with its last
 * token. Bytes that nothing could complete give U+FFFD, as they do in a full decode. A character that the
 * token limit cuts off is dropped.
 */
export class Detokenizer {
  readonly #table: TokenTable;
  #opensText = true;
  /** Made for the first token that is not whole characters. It keeps the start of an unfinished one. */
  #decoder: TextDecoder | undefined;
  #lastWasBytes = false;

  /** `context` is the tokens that the output continues. Only its end matters. */
  constructor(table: TokenTable, context: readonly number[]) {
    this.#table = table;
    const tail: number[] = [];
    for (let index = context.length - 1; index >= 0 && tail.length < MAX_UNFINISHED_TOKENS; index--) {
      if (table.content(context[index]!) !== "") tail.unshift(context[index]!);
    }
    for (const tokenId of tail) this.push(tokenId);
  }

  /** The text that this token completes, which may be none. */
  push(tokenId: number): string {
    let content = this.#table.content(tokenId);
    if (content === "") return "";
    if (this.#opensText) {
      this.#opensText = false;
      content = this.#table.openingContent(tokenId);
    }
    const followsBytes = this.#lastWasBytes;
    this.#lastWasBytes = typeof content !== "string";
    if (typeof content === "string") return followsBytes ? this.#decoder!.decode() + content : content;
    this.#decoder ??= new TextDecoder("utf-8", { ignoreBOM: true });
    return this.#decoder.decode(content, { stream: true });
  }
}
