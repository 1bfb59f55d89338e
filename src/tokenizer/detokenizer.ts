import type { TokenContent, TokenTable } from "./token-table.js";

/** A UTF-8 character has at most four bytes, so an unfinished one lies within this many tokens. */
const MAX_UNFINISHED_TOKENS = 3;

const NO_BYTES = new Uint8Array();

/**
 * Turns one answer's tokens into text as they arrive. A character that spans tokens comes out whole, with its last
 * token. Bytes that nothing could complete give U+FFFD, as they do in a full decode. A character that the
 * token limit cuts off is dropped.
 */
export class Detokenizer {
  readonly #table: TokenTable;
  #opensText = true;
  /** The start of a character whose other bytes are still to come. */
  #unfinished: Uint8Array = NO_BYTES;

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
    return typeof content === "string" && this.#unfinished === NO_BYTES ? content : this.#pushBytes(content);
  }

  #pushBytes(content: TokenContent): string {
    const bytes = Buffer.concat([this.#unfinished, typeof content === "string" ? Buffer.from(content) : content]);
    const end = startOfUnfinishedCharacter(bytes);
    this.#unfinished = end === bytes.length ? NO_BYTES : bytes.subarray(end);
    return bytes.toString("utf8", 0, end);
  }
}

/** Where a last character that needs more bytes begins, or the length if there is none. */
function startOfUnfinishedCharacter(bytes: Uint8Array): number {
  let start = bytes.length - 1;
  while (start >= 0 && isContinuation(bytes[start]!)) start--;
  return start >= 0 && start + characterLength(bytes[start]!) > bytes.length ? start : bytes.length;
}

function isContinuation(byte: number): boolean {
  return (byte & 0xc0) === 0x80;
}

function characterLength(firstByte: number): number {
  if (firstByte < 0xc2 || firstByte > 0xf4) return 1;
  if (firstByte < 0xe0) return 2;
  return firstByte < 0xf0 ? 3 : 4;
}
