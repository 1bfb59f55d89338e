import { BlockHasher } from "../../kv/block-hash.js";
import { DEFAULT_FLOW, type Flow } from "../../request/flow.js";
import type { EngineRequest } from "../engine.js";
import type { BlockCopy } from "../model-runner.js";
import type { Steering } from "../sampling/steering.js";

/** A request, as the scheduler follows it. */
export interface Sequence {
  readonly id: number;
  /** Counts up with each request. */
  readonly arrival: number;
  readonly request: EngineRequest;
  readonly flow: Flow;
  readonly steering: Steering | undefined;
  readonly hasher: BlockHasher;
  readonly tokens: number[];
  readonly hashes: bigint[];
  /** Empty unless it is running. */
  slots: number[];
  /** What its next chunk must copy first. */
  copy?: BlockCopy | undefined;
  /** Leading tokens whose keys and values exist. */
  computed: number;
  /** Prompt tokens found in the cache: on arrival while it waits, and then when it first ran. */
  cachedTokens: number;
  preempted: boolean;
  /** Until it has this many tokens, it is not paused to let another in. */
  unpausedUntil: number;
  /** How many others were admitted while it was first in line. */
  passes: number;
}

let arrivals = 0;

export function newSequence(id: number, request: EngineRequest, blockSize: number, steering?: Steering): Sequence {
  const hasher = new BlockHasher(blockSize, request.cacheKey, request.media, request.answerStart);
  const tokens = [...request.tokens];
  const hashes = hasher.extend([], tokens);
  const progress = { slots: [], computed: 0, cachedTokens: 0, preempted: false, unpausedUntil: 0, passes: 0 };
  const { flow = DEFAULT_FLOW } = request;
  return { id, arrival: arrivals++, request, flow, steering, hasher, tokens, hashes, ...progress };
}

/** The length at which its answer ends, if no stop token comes first. */
export function fullLength({ request }: Sequence, contextLength: number): number {
  return Math.min(request.tokens.length + request.maxTokens, contextLength);
}

export function isRunning({ slots }: Sequence): boolean {
  return slots.length > 0;
}

/** The tokens that it has yet to compute. For one that waits, that is an estimate. */
export function remainingOf(sequence: Sequence): number {
  return sequence.tokens.length - (isRunning(sequence) ? sequence.computed : sequence.cachedTokens);
}

/** Whether its next tokens are those of an exact answer, which must be computed as if one at a time. */
export function isStepwise({ request: { answerStart }, computed }: Sequence): boolean {
  return answerStart !== undefined && answerStart - computed <= 1;
}

/** An exact prompt goes up to two tokens over the budget, so that neither this chunk nor its last has just one. */
export function chunkLength(sequence: Sequence, budget: number): number {
  const { request, computed } = sequence;
  if (request.answerStart === undefined || isStepwise(sequence)) return Math.min(remainingOf(sequence), budget);
  const [remaining, length] = [request.answerStart - computed, Math.max(budget, 2)];
  return remaining <= length + 1 ? remaining : length;
}

export function insertByArrival(sequences: Sequence[], sequence: Sequence): void {
  sequences.splice(sequences.findLastIndex(({ arrival }) => arrival < sequence.arrival) + 1, 0, sequence);
}
