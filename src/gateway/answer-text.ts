import type { AnswerParser } from "../answer/answer-parser.js";
import { type AnswerPieces, PieceQueue } from "../answer/piece-queue.js";
import { StopMatcher } from "../answer/stop-matcher.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import type { Detokenizer } from "../tokenizer/detokenizer.js";

/** The text side of an answer: its tokens become text, which is cut at a stop string and then split by the parser. */
export class AnswerText {
  readonly #stops: StopMatcher;
  #tokensUntilStops: number;
  #hasCutCall = false;
  readonly #pieces = new PieceQueue();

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
    this.parser.flush(wasCut, this.#pieces);
  }

  /**
   * The oldest stretch that is new. Taken after every token, what has been released follows from the tokens alone,
   * so a resumed answer goes on from the same place. The second stretch of one token waits for the next token.
   */
  take(): AnswerPieces {
    return this.#pieces.take();
  }

  takeAll(): AnswerPieces[] {
    return this.#pieces.takeAll();
  }

  #parse(text: string): void {
    if (this.parser && text !== "") this.parser.push(text, this.#pieces);
    else this.#pieces.addText(text);
  }
}
