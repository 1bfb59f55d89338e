import { type AnswerParser, type AnswerPieces, piecesOf } from "./answer-parser.js";
import type { CallFormat } from "./call-format.js";
import { CallReader, type CallRules } from "./call-reader.js";
import { expectMarker, MarkerSearch, SPACE, skip } from "./markers.js";

/** How calls stand in an answer. A marker that ends in "{" ends in the first character of the call. */
export interface CallSyntax {
  /** What begins a call at the start of the answer, or after another call. */
  openers: readonly string[];
  /** What begins one after text. Without it, an answer that starts as text is text to its end. */
  search?: MarkerSearch;
  closer?: string;
  /** The characters that may stand between two calls. */
  separators: string;
}

/** For an answer that a constraint holds to one JSON value, whatever the model's own format. */
export const ONE_VALUE: CallSyntax = { openers: ["{"], separators: SPACE };

export function syntaxOf({ tags, prefix, separators: own = "" }: CallFormat): CallSyntax {
  const separators = SPACE + own;
  if (tags) return { openers: [tags.open], search: new MarkerSearch([tags.open]), closer: tags.close, separators };
  const prefixes = prefix ? [prefix] : [];
  // After text, a brace counts only in the first column, so that an object inside other JSON is not taken for a call.
  return { openers: [...prefixes, "{"], search: new MarkerSearch([...prefixes, "\n{"]), separators };
}

/** Splits an answer into text and tool calls. */
export class CallParser implements AnswerParser {
  toolCallCount = 0;
  isComplete = false;
  #state: "start" | "text" | "call" | "closing" | "between" = "start";
  #held = "";
  #call: CallReader | undefined;
  /** The marker that began the call, with the white space before it. It is text again if no call follows. */
  #opening = "";
  #hasText = false;
  #pieces = piecesOf();

  constructor(
    private readonly syntax: CallSyntax,
    private readonly rules: CallRules & { single: boolean },
  ) {}

  get isInCall(): boolean {
    return this.#call?.isCall === true;
  }

  push(text: string): AnswerPieces {
    const input = this.#held + text;
    this.#held = "";
    this.#pieces = piecesOf();
    for (let at = 0; at < input.length && !this.isComplete; ) {
      if (this.#state === "text") at = this.#readText(input, at);
      else if (this.#state === "call") at = this.#readCall(input, at);
      else if (this.#state === "closing") at = this.#readCloser(input, at);
      else at = this.#readOpener(input, at);
    }
    return this.#pieces;
  }

  flush(wasCut: boolean): AnswerPieces {
    const held = this.#held;
    this.#held = "";
    this.#pieces = piecesOf();
    if (this.#call) {
      // A call that was cut off is not made to look whole.
      this.#call.hasEnded = !wasCut;
      this.#takeCall(this.#call);
      this.#endCall(this.#call);
    } else if (this.#state === "between") {
      if (skip(held, 0, this.syntax.separators) < held.length) this.#addText(held);
    } else if (this.#state !== "closing") this.#addText(held);
    return this.#pieces;
  }

  #readText(input: string, at: number): number {
    const { textEnd, marker, end } = this.syntax.search?.find(input, at) ?? { textEnd: input.length, end: 0 };
    this.#addText(input.slice(at, textEnd));
    return marker === undefined ? this.#hold(input, textEnd) : this.#beginCall(input, textEnd, marker, end);
  }

  #readOpener(input: string, at: number): number {
    const { openers, separators } = this.syntax;
    const found = expectMarker(input, at, openers, this.#state === "start" ? SPACE : separators);
    if (found === "wait") return this.#hold(input, at);
    if (found !== "no") return this.#beginCall(input, at, found.marker, found.end);
    this.#state = "text";
    return at;
  }

  #beginCall(input: string, from: number, marker: string, markerEnd: number): number {
    const end = marker.endsWith("{") ? markerEnd - 1 : markerEnd;
    this.#opening = input.slice(from, end);
    this.#call = new CallReader(this.toolCallCount, this.rules);
    this.#state = "call";
    return end;
  }

  #readCall(input: string, at: number): number {
    const call = this.#call!;
    const end = call.read(input, at);
    this.#takeCall(call);
    if (call.hasEnded) this.#endCall(call);
    return end;
  }

  #takeCall(call: CallReader): void {
    const piece = call.take();
    if (!piece) return;
    this.#pieces.toolCalls.push(piece);
    this.toolCallCount = piece.index + 1;
  }

  #endCall({ isCall, text }: CallReader): void {
    this.#call = undefined;
    this.isComplete = isCall && this.rules.single;
    if (isCall) this.#state = this.syntax.closer ? "closing" : "between";
    else {
      this.#addText(this.#opening + text);
      this.#state = "text";
    }
  }

  #readCloser(input: string, at: number): number {
    // Small models miscount their braces.
    const found = expectMarker(input, at, [this.syntax.closer!], `${SPACE}}`);
    if (found === "wait") return this.#hold(input, at);
    this.#state = "between";
    return found === "no" ? at : found.end;
  }

  #hold(input: string, from: number): number {
    this.#held = input.slice(from);
    return input.length;
  }

  /** White space after a call counts only where it parts two pieces of text. */
  #addText(text: string): void {
    const content = this.#hasText || this.toolCallCount === 0 ? text : text.slice(skip(text, 0, SPACE));
    this.#hasText ||= content !== "";
    this.#pieces.text += content;
  }
}
