import type { PieceQueue } from "./piece-queue.js";

/** Splits one answer into reasoning, text and tool calls. What comes out does not depend on how the input is cut. */
export interface AnswerParser {
  /** How many calls have begun. */
  readonly toolCallCount: number;
  /** Whether the answer has all the calls that it may have, so that generating can stop. */
  readonly isComplete: boolean;
  /** Whether a call has begun and not ended. */
  readonly isInCall: boolean;
  /** Adds what the text turns out to be to `into`, or to a new queue, and returns that. */
  push(text: string, into?: PieceQueue): PieceQueue;
  /** Ends the answer, and gives what was held back. `wasCut` is for one that the model did not end. */
  flush(wasCut: boolean, into?: PieceQueue): PieceQueue;
}
