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
    const count = chunk.steering?.scoresPrompt ? length : chunk.sampling ? 1 + (chunk.drafted ?? 0) : 0;
    for (let offset = length - count; offset < length; offset++) {
      wanted.push({ chunk, index: first + offset, position: chunk.position + offset + 1 });
    }
    first += length;
  }
  return wanted;
}

/** Scores a token of a prompt, or puts the sequence's next token in `picks`. */
export function useLogits({ chunk, position }: WantedToken, logits: Float32Array, picks: Picks): void {
  if (!chunk.sampling || position < endOf(chunk)) chunk.steering!.scorePrompt(logits, position);
  else picks.set(chunk.sequence, pick(chunk, logits, position));
}

/** Picks as plain decoding would, from the logits of each token in turn, until a pick is not the draft's next token. */
export function verifyDraft(chunk: Chunk, logits: readonly Float32Array[]): NextToken[] {
  const picks: NextToken[] = [];
  do picks.push(pick(chunk, logits[picks.length]!, chunk.position + picks.length + 1));
  while (picks.at(-1) === chunk.tokens[picks.length]);
  return picks;
}

function pick({ sampling, steering }: Chunk, logits: Float32Array, position: number): NextToken {
  return tryPick(() => (steering ? steering.pick(logits, position) : sample(logits, sampling!, position)));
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
