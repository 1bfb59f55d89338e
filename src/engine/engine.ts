import type { Constraint } from "../gen/stator/v1/generate_pb.js";
import type { CacheChange, EngineLoad } from "../kv/cache-change.js";
import type { CacheKey } from "../kv/cache-key.js";
import type { MediaSpan } from "../kv/media-span.js";
import type { Flow } from "../request/flow.js";
import type { LogitAdjustments, SamplingSettings } from "../request/sampling-rules.js";

/** A validated request: its tokens are in the vocabulary, and leave room in the context for at least one more. */
export interface EngineRequest {
  tokens: readonly number[];
  /**
   * Where the prompt ends in `tokens`, and the answer so far begins. Setting it asks for exactness, from a model whose
   * results depend only on whether each token is computed alone or in a chunk. The prompt is then always computed in
   * chunks and the answer as if a token at a time, also after a move or a preemption.
   */
  answerStart?: number | undefined;
  maxTokens: number;
  sampling: SamplingSettings;
  /** Each ends the answer, and is sent as its last token. */
  stopTokenIds: readonly number[];
  /** Requests share cached blocks only if their keys are equal. */
  cacheKey: CacheKey;
  /** Those of the key's adapter, for a built-in engine. The request keeps them, whatever is unloaded meanwhile. */
  adapter?: AdapterWeights | undefined;
  /** In order. A remote prefill sends only whole blocks of tokens, so a span may reach past the last token. */
  media?: readonly MediaSpan[] | undefined;
  /** Absent from a plain request. It asks only for features that the engine has. */
  controls?: RequestControls | undefined;
  /** Whose turn it takes, on an engine that shares itself fairly. */
  flow?: Flow | undefined;
  /** From another engine's `Handoff.prefill` of these tokens. */
  kvTicket?: string | undefined;
}

/** A LoRA adapter, laid out for a graph's products. */
export interface AdapterWeights {
  digest: string;
  /** In shared memory, so that posting them to another thread copies nothing. */
  values: Float32Array;
  /** For each product: its rank, or 0 if the adapter leaves it alone, and where its matrices start in `values`. */
  ranks: Uint32Array;
  offsets: Float64Array;
}

/** An adapter that an engine can use, for requests whose keys have its digest. */
export interface LoadedAdapter {
  digest: string;
  weights?: AdapterWeights;
  /** For a server that keeps it. It harms no running request, and never rejects. */
  free?(): Promise<void>;
}

/** `digest` is undefined once the adapter has gone. */
export type AdapterWatcher = (name: string, digest: string | undefined) => void;

export interface AdapterLoader {
  /** For a server that has adapters of its own: tells of each at once, and then of each change. */
  watch?(watcher: AdapterWatcher): void;
  /** `directory` holds a PEFT adapter. Throws if the engine cannot compute it as PEFT does. */
  load(directory: string, maxBytes: number): Promise<LoadedAdapter>;
}

/** What a request asks for beyond sampling. */
export interface RequestControls extends LogitAdjustments {
  /** How many of the last tokens are the answer so far. */
  generatedCount: number;
  /** How many more tokens must come before a stop token. */
  minTokens: number;
  /** Asks for each token's score, with this many alternatives. */
  logprobs: number | undefined;
  /** Whether the prompt's tokens are scored too. Needs `logprobs`. */
  scoresPrompt: boolean;
  constraint: Constraint | undefined;
}

/** A token's log probability by the model alone. The first token of a prompt has none. */
export interface Score {
  tokenId: number;
  logprob?: number;
  top?: Score[];
}

export interface EngineOutput {
  tokens: number[];
  /** On the first output: how many prompt tokens came from the cache. */
  cachedTokens?: number;
  /** One for each of `tokens`, if they were asked for. */
  scores?: Score[];
  /** On the first output, if they were asked for. */
  promptScores?: Score[];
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
  /** For lack of room in the cache. */
  preemptions: number;
  /** For a higher priority or a fair share. Absent on an engine that pauses nothing. */
  pauses?: number;
  /** A moving average. 0 before the first prompt. */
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

/** Where a prompt's KV waits, as JSON that only the engines understand. */
export interface KvTicket {
  ticket: string;
  /** How many of the prompt's tokens did not have to be computed. */
  cachedTokens: number;
}

/** Remote prefill between engines that move the KV themselves. */
export interface Handoff {
  /** How many of the prompt's tokens the engine is known to have. */
  cachedTokens(request: EngineRequest): number;
  /** Computes the prompt, and keeps its KV for another engine to fetch. */
  prefill(request: EngineRequest, signal: AbortSignal): Promise<KvTicket>;
}

/** What the options' rules and `stator up` need to know of a kind of engine, before one is started. */
export interface EngineTraits {
  /** It is a server at `--engine-url`, so it takes none of the worker's cores. */
  isOutside?: boolean;
  /** It is sent text, and tokenizes for itself. */
  takesText?: boolean;
  /** It takes `--launch`. */
  isLaunchable?: boolean;
  /** Its server takes most of a GPU's memory, unless it is told otherwise. */
  usesGpu?: boolean;
  /** It takes `--engine-events` and `--engine-replay`. */
  hasEventSockets?: boolean;
  /** It has `hold` or `handoff`, so it can be a prefill or decode worker. */
  movesKv?: boolean;
  /** It takes `--lora`. */
  takesAdapters?: boolean;
  /** It reads embeddings, so `up` starts a processor and an encoder for a multimodal model. */
  readsMedia?: boolean;
}

/** Turns tokens into more tokens. */
export interface Engine {
  readonly load: EngineLoad;
  readonly work: EngineWork;
  /** Work stops within a step once `signal` aborts or the caller stops iterating. */
  generate(request: EngineRequest, signal: AbortSignal): AsyncIterable<EngineOutput>;
  /** `hashes` are the sequence hashes of a prefix, from its first block. Absent if the cache is out of reach. */
  hold?(hashes: readonly bigint[]): BlockHold;
  /** For an engine that moves its KV itself, and so has no `hold`. */
  readonly handoff?: Handoff;
  /** Absent from an engine that cannot have adapters, or was not started for them. */
  readonly adapterLoader?: AdapterLoader;
  /** Fails what still runs, and frees the model. */
  close(): Promise<void>;
}
