import type { AnswerParser, AnswerPieces } from "./answer-parser.js";
import { expectMarker, MarkerSearch, SPACE, skip, THINK_CLOSE, THINK_OPEN } from "./markers.js";

const OPENERS = [THINK_OPEN];
const END_OF_BLOCK = new MarkerSearch([THINK_CLOSE]);

/** Takes a think block off the front of an answer, and hands the rest to another parser. */
export class ThinkParser implements AnswerParser {
  #state: "start" | "opened" | "thinking" | "closed" | "answer" = "start";
  #held = "";

  /** `isOpen` is for a prompt that ends inside the block. */
  constructor(
    private readonly rest: AnswerParser,
    private readonly isOpen: boolean,
  ) {}

  get toolCallCount(): number {
    return this.rest.toolCallCount;
  }

  get isComplete(): boolean {
    return this.rest.isComplete;
  }

  get isInCall(): boolean {
    return this.rest.isInCall;
  }

  push(text: string): AnswerPieces {
    if (this.#state === "answer") return this.rest.push(text);
    const input = this.#held + text;
    this.#held = "";
    let at = 0;
    let reasoning = "";
    if (this.#state === "start") {
      // A model may write the marker again although its prompt had it.
      const found = expectMarker(input, 0, OPENERS, SPACE);
      if (found === "wait") return this.#hold(input, "");
      if (found !== "no") at = found.end;
      this.#state = found !== "no" || this.isOpen ? "opened" : "answer";
    }
    if (this.#state === "opened") {
      at = skip(input, at, SPACE);
      if (at < input.length) this.#state = "thinking";
    }
    if (this.#state === "thinking") {
      const { textEnd, marker, end } = END_OF_BLOCK.find(input, at);
      reasoning = input.slice(at, textEnd);
      if (marker === undefined) return this.#hold(input.slice(textEnd), reasoning);
      at = end;
      this.#state = "closed";
    }
    if (this.#state === "closed") {
      at = skip(input, at, SPACE);
      if (at < input.length) this.#state = "answer";
    }
    return { ...this.rest.push(input.slice(at)), reasoning };
  }

  flush(wasCut: boolean): AnswerPieces {
    const held = this.#held;
    this.#held = "";
    if (this.#state === "thinking") return { ...this.rest.flush(wasCut), reasoning: held };
    if (this.isOpen) return { ...this.rest.flush(wasCut), reasoning: held.trimStart() };
    // White space and half a marker cannot hold a call.
    const { text } = this.rest.push(held);
    const last = this.rest.flush(wasCut);
    return { ...last, text: text + last.text };
  }

  #hold(held: string, reasoning: string): AnswerPieces {
    this.#held = held;
    return { text: "", reasoning, toolCalls: [] };
  }
}
