/** A piece of a tool call. A call's first piece has its name. */
export interface ToolCallPiece {
  index: number;
  name?: string;
  arguments: string;
}

/** What some of a model's output turned out to be. */
export interface AnswerPieces {
  text: string;
  reasoning: string;
  toolCalls: ToolCallPiece[];
}

/** Splits one answer into reasoning, text and tool calls. What comes out does not depend on how the input is cut. */
export interface AnswerParser {
  /** How many calls have begun. */
  readonly toolCallCount: number;
  /** Whether the answer has all the calls that it may have, so that generating can stop. */
  readonly isComplete: boolean;
  /** Whether a call has begun and not ended. */
  readonly isInCall: boolean;
  push(text: string): AnswerPieces;
  /** Ends the answer, and gives what was held back. `wasCut` is for one that the model did not end. */
  flush(wasCut: boolean): AnswerPieces;
}

export function piecesOf(text = ""): AnswerPieces {
  return { text, reasoning: "", toolCalls: [] };
}
