import type { Chunk } from "../../model-runner.js";
import { endOf } from "../wanted-logits.js";

/** These bound a pass's scratch memory on the GPU, whatever the scheduler's limits are. */
export const PASS_LIMITS = {
  /** New tokens, with every row padded to the one with the most, as attention pads them. */
  tokens: 16_384,
  /** Rows of logits. */
  logits: 256,
  /** Tokens of context, padded likewise. One row may exceed it. */
  context: 2 ** 18,
};

/** Divides a step into runs of the graph, to be made in order. */
export function planPasses(chunks: readonly Chunk[], limits = PASS_LIMITS): Chunk[][] {
  const passes: Chunk[][] = [];
  // Sorting by length keeps padding small, and puts the rows that decode one token in the same pass.
  for (const chunk of chunks.toSorted((a, b) => a.tokens.length - b.tokens.length)) {
    for (const piece of piecesOf(chunk, chunk.steering?.scoresPrompt ? limits.logits : limits.tokens)) {
      const last = passes.at(-1);
      if (last && mayJoin(last, piece, limits)) last.push(piece);
      else passes.push([piece]);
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

function mayJoin(pass: readonly Chunk[], piece: Chunk, limits: typeof PASS_LIMITS): boolean {
  if (pass.at(-1)!.sequence === piece.sequence) return false;
  const rows = [...pass, piece];
  let [tokens, logits, widest, longest] = [0, 0, 0, 0];
  for (const row of rows) {
    tokens += row.tokens.length;
    logits += row.steering?.scoresPrompt ? row.tokens.length : 1;
    widest = Math.max(widest, row.tokens.length);
    longest = Math.max(longest, endOf(row));
  }
  return (
    rows.length * widest <= Math.min(2 * tokens, limits.tokens) &&
    logits <= limits.logits &&
    rows.length * longest <= limits.context
  );
}
