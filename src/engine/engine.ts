import type { CacheChange, EngineLoad } from "../kv/cache-change.js";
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

/** Turns tokens into more tokens. */
export interface Engine {
  readonly load: EngineLoad;
  /** Work stops within a step once `signal` aborts or the caller stops iterating. */
  generate(request: EngineRequest, signal: AbortSignal): AsyncIterable<EngineOutput>;
  /** Fails what still runs, and frees the model. */
  close(): Promise<void>;
}
