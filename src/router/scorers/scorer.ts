import type { Target } from "../target.js";

/** What a scorer knows of a request. */
export interface ScoredRequest {
  tokenCount: number;
  /** How many of its blocks each target has, by `Target.column`. One in a lower tier counts for a part. */
  overlaps: Int32Array;
  /** Open requests whose longest cached prefix was the same as this one's. */
  sharers: number;
  /** Whether another gateway may be picking the target just now. Absent where there is no other. */
  isContended?: ((target: Target) => boolean) | undefined;
}

export interface Weights {
  /** What a token that a worker lacks costs, against one token of its load. */
  prefillWeight: number;
  /** What a prompt token that is queued on a worker costs, against one in its requests' contexts. */
  queueWeight: number;
}

/** One part of what a request would cost on a target, in tokens. It is never negative. */
export type Scorer = (target: Target, request: ScoredRequest, weights: Weights) => number;
