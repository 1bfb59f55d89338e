import type { CacheChange, EngineLoad } from "../kv/cache-change.js";
import type { MediaSpan } from "../kv/media-span.js";
import type { SamplingSettings } from "./sampling.js";

/** A validated request: its tokens are in the vocabulary, and leave room in the context for at least one more. */
export interface EngineRequest {
  tokens: readonly number[];
  maxTokens: number;
  sampling: SamplingSettings;
  /** Each ends the answer, and is sent as its last token. */
  stopTokenIds: readonly number[];
  /** Requests share cached blocks only if their salts are equal. */
  cacheSalt: string;
  /** In order. Any part of a span that lies past the prompt is never reached by a request for one token. */
  media?: readonly MediaSpan[] | undefined;
}

export interface EngineOutput {
  tokens: number[];
  /** On the first output: how many prompt tokens came from the cache. */
  cachedTokens?: number;
  /** On the last output. */
  finish?: "stop" | "length";
}

export interface EngineListener {
  /** Called once a step, and whenever the load changes between steps. */
  onStep(changes: readonly CacheChange[], load: EngineLoad): void;
  /** The engine is broken for good, and has failed its requests. */
  onFailure(error: Error): void;
}

/** What an engine has done since it started. */
export interface EngineWork {
  computedPromptTokens: number;
  preemptions: number;
  /** Lately. 0 before the first prompt. */
  prefillMsPerToken: number;
}

/** A claim on the cached part of a prefix, for sending or receiving it. On a closed engine it holds nothing. */
export interface BlockHold {
  /** How many of the prefix's blocks are cached. */
  count(): Promise<number>;
  /** Copies of the next cached blocks, from index `from` on: some or all of them, or none if that block is not cached. */
  read(from: number): Promise<Uint8Array[]>;
  /**
   * Caches blocks from index `from` on, and may take their memory from the caller.
   * False if they did not all fit, or did not follow on from what is cached.
   */
  write(from: number, blocks: readonly Uint8Array[]): Promise<boolean>;
  /** May be called more than once, and apart from its object. */
  release: () => void;
}

/** Turns tokens into more tokens. */
export interface Engine {
  readonly load: EngineLoad;
  readonly work: EngineWork;
  /** Work stops within a step once `signal` aborts or the caller stops iterating. */
  generate(request: EngineRequest, signal: AbortSignal): AsyncIterable<EngineOutput>;
  /** `hashes` are the sequence hashes of a prefix, from its first block. */
  hold(hashes: readonly bigint[]): BlockHold;
  /** Fails what still runs, and frees the model. */
  close(): Promise<void>;
}
