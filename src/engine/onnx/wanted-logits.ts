import type { Chunk, NextToken } from "../model-runner.js";
import { BrokenLogits, sample } from "../sampling/sampler.js";

/** A token of a pass that needs logits. */
export interface WantedToken {
  chunk: Chunk;
  /** Among the pass's tokens, counted across its chunks. */
  index: number;
  /** The position that it predicts. */
  position: number;
}

/** The results of a step, by sequence. */
export type Picks = Map<number, NextToken>;

export function wantedOf(batch: readonly Chunk[]): WantedToken[] {
  const wanted: WantedToken[] = [];
  let first = 0;
  for (const chunk of batch) {
    const { length } = chunk.tokens;
    const count = chunk.steering?.scoresPrompt ? length : chunk.sampling ? 1 : 0;
    for (let offset = length - count; offset < length; offset++) {
      wanted.push({ chunk, index: first + offset, position: chunk.position + offset + 1 });
    }
    first += length;
  }
  return wanted;
}

/** Scores a token of a prompt, or puts the sequence's next token in `picks`. */
export function useLogits({ chunk, position }: WantedToken, logits: Float32Array, picks: Picks): void {
  const { sequence, sampling, steering } = chunk;
  if (!sampling || position < endOf(chunk)) steering!.scorePrompt(logits, position);
  else
    picks.set(
      sequence,
      tryPick(() => (steering ? steering.pick(logits, position) : sample(logits, sampling, position))),
    );
}

/** Keeps one row's broken logits from failing the whole step. */
export function tryPick(pick: () => number): NextToken {
  try {
    return pick();
  } catch (error) {
    if (error instanceof BrokenLogits) return error;
    throw error;
  }
}

export function endOf({ position, tokens }: Chunk): number {
  return position + tokens.length;
}
