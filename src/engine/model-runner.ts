import type { MediaSpan } from "../kv/media-span.js";
import type { SamplingSettings } from "../request/sampling-rules.js";
import type { AdapterWeights } from "./engine.js";
import type { BrokenLogits } from "./sampling/sampler.js";
import type { Steering } from "./sampling/steering.js";

/** Stands for the token that the previous step picks for the sequence, while that step still runs. */
export const LAST_PICK = -1;

/** One sequence's share of a step: a prefill chunk, or a single token to decode. */
export interface Chunk {
  /** Names the sequence until `release`. */
  sequence: number;
  /** How many tokens come before `tokens`. In a sequence's first chunk they are whole blocks, read from `slots`. */
  position: number;
  tokens: readonly number[];
  /** How many of `tokens` are guesses: none, or all but the first. Those that prove wrong are not kept. */
  drafted?: number | undefined;
  /** Whether each token must be rounded as if it were decoded alone. */
  isStepwise?: boolean | undefined;
  /**
   * The pool slot of each of the sequence's blocks, through the last of `tokens`.
   * The runner writes a block to its slot in the step that fills it.
   */
  slots: readonly number[];
  /** Puts part of a reused prefix into `slots`. The step makes its copies first, in order. Only in a pool of pages. */
  copy?: BlockCopy | undefined;
  /** All of the sequence's spans, at their places in the sequence. Those that `tokens` overlaps replace its embeddings. */
  media?: readonly MediaSpan[] | undefined;
  /** Only for a runner that was opened for adapters. */
  adapter?: AdapterWeights | undefined;
  /** Present when the step must pick the token that follows `tokens`. */
  sampling: SamplingSettings | undefined;
  /** Picks that token in place of the plain sampler, and may want the logits of the other tokens too. */
  steering?: Pick<Steering, "scoresPrompt" | "scorePrompt" | "pick"> | undefined;
}

/** Between runs of slots. */
export interface BlockCopy {
  from: number;
  to: number;
  count: number;
}

/** A chunk's next token, or why it has none. Undefined for a chunk that has no `sampling`. */
export type NextToken = number | BrokenLogits | undefined;

/** For a chunk with a draft, the tokens picked: those that were guessed right, and one more. */
export type StepResult = NextToken | NextToken[];

/** The size of a runner's KV cache. */
export interface CacheShape {
  /** Tokens in a block. */
  blockSize: number;
  /** Slots in the pool. */
  blockCount: number;
  /** For attention that needs more tokens side by side than a block has: the slots in such a page. It divides the pool. */
  pageBlocks?: number | undefined;
}

/** Computes what the scheduler plans. It owns every tensor; the scheduler owns every decision. */
export interface ModelRunner {
  readonly cache: CacheShape;
  readonly blocks: BlockCopier;

  /**
   * Whether this many unreleased sequences fit at once, with this many blocks in all. A shared block counts for each.
   * One sequence as long as the whole pool always fits. No side effects.
   */
  fits(sequences: number, blocks: number): boolean;

  /** Runs one step, with at most one chunk per sequence. Never called while another step runs. */
  step(chunks: readonly Chunk[]): Promise<StepResult[]>;

  /**
   * For a device that computes by itself: starts a step, and gives the function that waits for its result. One more
   * step may be launched before that is called, with `LAST_PICK` for its tokens.
   */
  launch?(chunks: readonly Chunk[]): () => NextToken[];

  /**
   * For a runner whose memory follows use, and in which each sequence has its own copy of a shared prefix: frees a slot
   * whose block has left the cache. The scheduler keeps a slot empty for each such copy.
   */
  discard?(slot: number): void;

  /** Forgets a sequence, known or not. Its blocks stay in the pool. Never called during `step`. */
  release(sequence: number): void;

  close(): Promise<void>;
}

export interface BlockWrite {
  slot: number;
  bytes: Uint8Array;
  /** To be made after the writes before this one. */
  copy?: BlockCopy | undefined;
}

/** Copies blocks out of a pool and into it, as the bytes that workers exchange. Never used during a step. */
export interface BlockCopier {
  readonly blockBytes: number;
  read(slots: readonly number[]): Promise<Uint8Array<ArrayBuffer>[]>;
  write(blocks: readonly BlockWrite[]): Promise<void>;
}
