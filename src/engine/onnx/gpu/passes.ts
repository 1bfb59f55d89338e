import type { Chunk } from "../../model-runner.js";
import { endOf } from "../wanted-logits.js";

/** These bound a pass's scratch memory on the GPU, whatever the scheduler's limits are. */
export const PASS_LIMITS = {
  /** New tokens, with any padding. */
  tokens: 16_384,
  /** Whether attention pads every row to the one with the most new tokens, as WebGPU's does. */
  pads: true,
  /** Rows of logits. */
  logits: 256,
  /** Tokens of context, padded likewise. One row may exceed it. */
  context: 2 ** 18,
};

type PassSize = Record<"rows" | "tokens" | "logits" | "widest" | "longest", number>;
const NOTHING: PassSize = { rows: 0, tokens: 0, logits: 0, widest: 0, longest: 0 };

/** Divides a step into runs of the graph, to be made in order. */
export function planPasses(chunks: readonly Chunk[], limits = PASS_LIMITS): Chunk[][] {
  const passes: Chunk[][] = [];
  let size = NOTHING;
  // Sorting by length keeps padding small, and puts the rows that decode one token in the same pass.
  for (const chunk of chunks.toSorted((a, b) => a.tokens.length - b.tokens.length)) {
    for (const piece of piecesOf(chunk, chunk.steering?.scoresPrompt ? limits.logits : limits.tokens)) {
      const last = passes.at(-1);
      size = sizeWith(size, piece);
      if (last && last.at(-1)!.sequence !== piece.sequence && fits(size, limits)) {
        last.push(piece);
      } else {
        passes.push([piece]);
        size = sizeWith(NOTHING, piece);
      }
    }
  }
  return passes;
}

function piecesOf(chunk: Chunk, size: number): Chunk[] {
  const { position, tokens, sampling } = chunk;
  if (tokens.length <= size) return [chunk];
  return Array.from({ length: Math.ceil(tokens.length / size) }, (_, index) => ({
    ...chunk,
    position: position + index * size,
    tokens: tokens.slice(index * size, (index + 1) * size),
    sampling: (index + 1) * size >= tokens.length ? sampling : undefined,
  }));
}

function sizeWith({ rows, tokens, logits, widest, longest }: PassSize, row: Chunk): PassSize {
  const { length } = row.tokens;
  return {
    rows: rows + 1,
    tokens: tokens + length,
    logits: logits + (row.steering?.scoresPrompt ? length : 1),
    widest: Math.max(widest, length),
    longest: Math.max(longest, endOf(row)),
  };
}

function fits({ rows, tokens, logits, widest, longest }: PassSize, limits: typeof PASS_LIMITS): boolean {
  const computed = limits.pads ? rows * widest : tokens;
  return computed <= Math.min(2 * tokens, limits.tokens) && logits <= limits.logits && rows * longest <= limits.context;
}
