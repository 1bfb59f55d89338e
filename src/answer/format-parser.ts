import type { Parameter } from "../request/tool-parameters.js";
import type { AnswerParser } from "./answer-parser.js";
import { AnswerSyntax, type CallScope, type Meaning } from "./answer-syntax.js";
import type { CallFormat, LiteralBody } from "./call-format.js";
import { type CallOutput, type CallReader, ValueCallReader } from "./call-reader.js";
import type { Dialect } from "./json-transcoder.js";
import { Input, LEADING_SPACE, type Match } from "./markers.js";
import { ObjectCallReader } from "./object-call-reader.js";
import { PieceQueue } from "./piece-queue.js";
import { TagsCallReader } from "./tags-call-reader.js";

/** The most that is held of what may yet be a call, which is a lot if its arguments come before its name. */
const MAX_HELD_LENGTH = 1024 * 1024;

/** The calls that an answer may have. */
export interface CallRules {
  scope: CallScope;
  names: ReadonlySet<string>;
  single: boolean;
  /** Whether the answer may also be a JSON value that is no call. */
  isExact?: boolean;
  parametersOf(tool: string): ReadonlyMap<string, Parameter>;
  /** Whether a grammar holds the tool's arguments to its schema. */
  isHeld(tool: string): boolean;
}

export const NO_CALLS: CallRules = {
  scope: "none",
  names: new Set(),
  single: false,
  parametersOf: () => new Map(),
  isHeld: () => false,
};

/** Splits an answer into reasoning, text and tool calls, by the markers of its format. */
export class FormatParser implements AnswerParser {
  toolCallCount = 0;
  isComplete = false;
  readonly #syntax: AnswerSyntax;
  readonly #input = new Input();
  #state: "start" | "reopening" | "reasoning" | "text" | "marked-text" | "call" | "after-call";
  #block: AnswerSyntax["reasoning"];
  #call: CallReader | undefined;
  #isAnnounced = false;
  /** As it was written: what may be a call, in text or at the end of a block of reasoning. */
  #held = "";
  /** White space after a marker counts only where it parts two pieces of text. */
  #skipsSpace = false;
  #hasText = false;
  #wasCut = false;
  /** Whether all the rest of the answer is text. */
  #isPlain = false;
  #pieces = new PieceQueue();

  /** `isOpen` is for a prompt that ends inside a block of reasoning. */
  constructor(
    private readonly format: CallFormat,
    private readonly rules: CallRules,
    isOpen = false,
  ) {
    this.#syntax = AnswerSyntax.of(format, rules.scope);
    this.#block = this.#syntax.reasoning;
    this.#state = isOpen ? "reopening" : "start";
    this.#skipsSpace = isOpen;
  }

  get isInCall(): boolean {
    return this.#call?.name !== undefined;
  }

  push(text: string, into = new PieceQueue()): PieceQueue {
    if (this.#isPlain) into.addText(text);
    else this.#read(text, into);
    return into;
  }

  #read(text: string, into: PieceQueue): void {
    this.#pieces = into;
    if (!this.isComplete) this.#input.text += text;
    while (!this.isComplete && this.#input.text !== "" && this.#step());
    this.#isPlain = this.#state === "text" && this.#syntax.inText.isEmpty && !this.#skipsSpace;
  }

  flush(wasCut: boolean, into = new PieceQueue()): PieceQueue {
    const input = this.#input;
    this.#pieces = into;
    if (wasCut && this.#call) this.#cutCall(this.#call);
    input.isLast = true;
    this.#wasCut = wasCut;
    while (!this.isComplete && (input.text !== "" || this.#call) && this.#step());
    if (this.#held !== "") this.#endUnclosedBlock(wasCut);
    return into;
  }

  /** False if it needs more input. */
  #step(): boolean {
    if (this.#state === "call") return this.#readCall(this.#call!);
    if (this.#state === "reasoning") return this.#readReasoning();
    if (this.#state === "text" || this.#state === "marked-text") return this.#readText();
    if (this.#state === "reopening") {
      // A model may write the marker again although its prompt had it.
      if (this.#syntax.reopening.expect(this.#input) === "wait") return false;
      this.#state = "reasoning";
      return true;
    }
    const isAfterCall = this.#state === "after-call";
    const match = (isAfterCall ? this.#syntax.afterCall : this.#syntax.atStart).expect(this.#input);
    if (match === "wait") return false;
    if (match) this.#follow(match);
    else if (isAfterCall && this.#isHalfOfCloser()) this.#input.take();
    else this.#state = "text";
    return true;
  }

  #isHalfOfCloser(): boolean {
    const rest = this.#input.text.trim();
    return this.#input.isLast && this.#syntax.closers.some((closer) => closer.startsWith(rest));
  }

  #follow({ meaning, text, word }: Match<Meaning>): void {
    if (meaning.kind === "call") {
      this.#beginCall(meaning, text, word);
      return;
    }
    this.#skipsSpace = meaning.kind === "reasoning" || !this.#hasText;
    if (meaning.kind === "reasoning") {
      this.#block = meaning;
      this.#state = "reasoning";
    } else if (meaning.kind === "text-open") this.#state = "marked-text";
    else if (meaning.kind === "text-close") this.#state = "start";
  }

  #readText(): boolean {
    const { before, match } = (this.#state === "text" ? this.#syntax.inText : this.#syntax.inMarkedText).find(
      this.#input,
    );
    this.#addText(before);
    if (match) this.#follow(match);
    return match !== undefined;
  }

  /** A call in the block is only thought of if the block closes after it, so it is held until that is known. */
  #readReasoning(): boolean {
    const isHolding = this.#held !== "";
    const { before, match } = (isHolding ? this.#block.closesOnly : this.#block.closes).find(this.#input);
    if (isHolding) this.#held += before;
    else this.#addReasoning(before);
    if (match?.meaning === "call") this.#held = match.text;
    else if (match || this.#held.length > MAX_HELD_LENGTH) this.#addReasoning(this.#takeHeld());
    if (match?.meaning === "close") {
      this.#state = "start";
      this.#skipsSpace = !this.#hasText;
    }
    return match !== undefined;
  }

  #endUnclosedBlock(wasCut: boolean): void {
    const held = this.#takeHeld();
    const parser = new FormatParser(this.format, this.rules);
    parser.toolCallCount = this.toolCallCount;
    const parts = wasCut ? [] : parser.flush(false, parser.push(held)).takeAll();
    if (parser.toolCallCount === this.toolCallCount) {
      this.#addReasoning(held);
      return;
    }
    this.toolCallCount = parser.toolCallCount;
    for (const part of parts) this.#pieces.add(part);
  }

  #beginCall({ body, isBare }: Extract<Meaning, { kind: "call" }>, opening: string, name: string): void {
    const { names, isExact = false, parametersOf, isHeld } = this.rules;
    if (this.#wasCut || (isBare && body.kind !== "object" && !names.has(name))) {
      this.#addText(opening);
      this.#state = "text";
      return;
    }
    if (body.kind === "object") {
      const hasParameter = (tool: string, key: string): boolean => parametersOf(tool).has(key);
      this.#call = new ObjectCallReader({ body, names: isBare ? names : undefined, isExact, hasParameter });
    } else if (body.kind === "tags") {
      this.#call = new TagsCallReader(name, this.#syntax.tags!, parametersOf(name), isHeld(name));
    } else {
      this.#call = new ValueCallReader(name, body.kind === "literal" ? this.#dialectOf(body) : {});
    }
    this.#held = opening;
    this.#isAnnounced = false;
    this.#state = "call";
  }

  #dialectOf({ brackets, rawQuote = "" }: LiteralBody): Dialect {
    // Under a grammar, a string between ordinary quotes is JSON.
    const isRaw = rawQuote.length > 1 || this.rules.scope !== "triggered";
    return { hasKeywords: brackets === "()", rawQuote: isRaw ? rawQuote : "" };
  }

  #readCall(call: CallReader): boolean {
    const { text } = this.#input;
    const output = call.read(this.#input);
    if (call.name === undefined) this.#held += text.slice(0, text.length - this.#input.text.length);
    else this.#addToCall(call.name, output);
    if (!call.isDone && this.#held.length <= MAX_HELD_LENGTH) return false;
    this.#endCall(call);
    return true;
  }

  #cutCall(call: CallReader): void {
    if (call.name !== undefined) this.#addToCall(call.name, call.cut(this.#input));
    this.#endCall(call);
  }

  #addToCall(name: string, { arguments: json, text }: CallOutput): void {
    if (!this.#isAnnounced) this.#pieces.addCall({ index: this.toolCallCount++, name, arguments: json });
    else if (json !== "") this.#pieces.addCall({ index: this.toolCallCount - 1, arguments: json });
    this.#isAnnounced = true;
    this.#held = "";
    this.#addText(text);
  }

  #endCall({ name }: CallReader): void {
    const isCall = name !== undefined;
    this.#call = undefined;
    this.#addText(this.#takeHeld());
    this.isComplete = isCall && this.rules.single;
    if (isCall) this.#skipsSpace = !this.#hasText;
    this.#state = isCall ? "after-call" : "text";
  }

  #takeHeld(): string {
    const held = this.#held;
    this.#held = "";
    return held;
  }

  #addText(text: string): void {
    const content = this.#withoutSkippedSpace(text);
    this.#hasText ||= content !== "";
    this.#pieces.addText(content);
  }

  #addReasoning(text: string): void {
    this.#pieces.addReasoning(this.#withoutSkippedSpace(text));
  }

  #withoutSkippedSpace(text: string): string {
    const content = this.#skipsSpace ? text.replace(LEADING_SPACE, "") : text;
    this.#skipsSpace &&= content === "";
    return content;
  }
}
