import { BlockHasher } from "../../kv/block-hash.js";
import type { EngineRequest } from "../engine.js";
import type { BlockCopy } from "../model-runner.js";
import type { Steering } from "../sampling/steering.js";

/** A request, as the scheduler follows it. */
export interface Sequence {
  readonly id: number;
  readonly request: EngineRequest;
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
}

export function newSequence(id: number, request: EngineRequest, blockSize: number, steering?: Steering): Sequence {
  const hasher = new BlockHasher(blockSize, request.cacheKey, request.media, request.answerStart);
  const tokens = [...request.tokens];
  const hashes = hasher.extend([], tokens);
  return { id, request, steering, hasher, tokens, hashes, slots: [], computed: 0, cachedTokens: 0, preempted: false };
}

/** The length at which its answer ends, if no stop token comes first. */
export function fullLength({ request }: Sequence, contextLength: number): number {
  return Math.min(request.tokens.length + request.maxTokens, contextLength);
}
