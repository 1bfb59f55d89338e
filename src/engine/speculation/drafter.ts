import type { SamplingSettings } from "../../request/sampling-rules.js";

export const CONFIDENCE_LEVELS = 10;

export interface Guess {
  token: number;
  /** From 0 to below `CONFIDENCE_LEVELS`. How often each level is right is learned, so it needs no calibration. */
  confidence: number;
}

/** Guesses a sequence's next token. A wrong guess costs time, and changes no answer. */
export interface Drafter {
  /** What one guess costs. */
  readonly guessMs: number;
  /** `tokens` ends with any earlier guesses of this draft. */
  guess(sequence: number, tokens: readonly number[], sampling: SamplingSettings): Guess | undefined;
  /** Forgets a sequence, known or not. */
  release?(sequence: number): void;
  close?(): void;
}
