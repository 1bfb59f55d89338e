import { randomBytes } from "node:crypto";
import type { AnswerParser, AnswerPieces, ToolCallPiece } from "../answer/answer-parser.js";
import { StopMatcher } from "../answer/stop-matcher.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import type { OutputInit } from "../rpc/generate/types.js";
import type { Detokenizer } from "../tokenizer/detokenizer.js";

/** The text side of an answer: its tokens become text, which is cut at a stop string and then split by the parser. */
export class AnswerText {
  readonly #stops: StopMatcher;
  #tokensUntilStops: number;
  #hasCutCall = false;
  #text = "";
  #reasoning = "";
  readonly #toolCalls: ToolCallPiece[] = [];

  constructor(
    { stop, minTokens }: Start,
    private readonly detokenizer: Detokenizer,
    private readonly parser: AnswerParser | undefined,
  ) {
    this.#stops = new StopMatcher(stop);
    this.#tokensUntilStops = minTokens;
  }

  get stopString(): string | undefined {
    return this.#stops.matched;
  }

  /** Whether the text itself has ended the answer. */
  get hasEnded(): boolean {
    return this.#stops.matched !== undefined || this.parser?.isComplete === true;
  }

  /** Clients run the calls of an answer that ends for that reason, so none may be half made. */
  get hasCallsToRun(): boolean {
    return !this.#hasCutCall && (this.parser?.toolCallCount ?? 0) > 0;
  }

  push(token: number): void {
    const text = this.detokenizer.push(token);
    this.#parse(this.#tokensUntilStops-- > 0 ? text : this.#stops.push(text));
  }

  /** Releases what was held back. */
  end(ranOutOfTokens: boolean): void {
    this.#parse(this.#stops.flush());
    if (!this.parser) return;
    const wasCut = ranOutOfTokens || this.stopString !== undefined;
    this.#hasCutCall = wasCut && this.parser.isInCall;
    this.#gather(this.parser.flush(wasCut));
  }

  /** What is new since the last call. */
  take(): OutputInit {
    const text = this.#text;
    const reasoning = this.#reasoning;
    this.#text = this.#reasoning = "";
    if (!reasoning && this.#toolCalls.length === 0) return { text };
    return { text, reasoning, toolCalls: this.#toolCalls.splice(0).map(withId) };
  }

  #parse(text: string): void {
    if (this.parser && text !== "") this.#gather(this.parser.push(text));
    else this.#text += text;
  }

  #gather({ text, reasoning, toolCalls }: AnswerPieces): void {
    this.#text += text;
    this.#reasoning += reasoning;
    for (const call of toolCalls) {
      const last = this.#toolCalls.at(-1);
      if (last?.index === call.index) last.arguments += call.arguments;
      else this.#toolCalls.push({ ...call });
    }
  }
}

function withId(call: ToolCallPiece): ToolCallPiece & { id?: string } {
  return call.name === undefined ? call : { ...call, id: `call_${randomBytes(12).toString("hex")}` };
}
