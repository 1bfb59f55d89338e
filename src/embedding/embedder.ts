// What a worker needs of a model that embeds or reranks. `load-embedder.ts` has the functions that lead to one:
// `embeddingKindOf(checkpoint)`, `sizeEmbedder(checkpoint, options)` and `loadEmbedder(checkpoint, options)`.
import type { DiskUse } from "../common/capacity.js";
import type { ConvertOptions } from "../engine/onnx/convert/convert-graph.js";

export const EMBEDDING_KINDS = ["embeddings", "rerank"] as const;
export type EmbeddingKind = (typeof EMBEDDING_KINDS)[number];

export interface EmbedderOptions extends ConvertOptions {
  threads: number;
  /** Whether idle threads may busy-wait. It matters only to a model so large that threads share a session. */
  spin?: boolean | undefined;
  /** For a decoder whose files do not say that it is anything but a chat model. */
  kind?: EmbeddingKind | undefined;
}

export interface EmbedderSize {
  /** The weights, and the activations of one run. */
  memoryBytes: number;
  disk: DiskUse;
}

export interface EmbedderFacts {
  kind: EmbeddingKind;
  /** The length of each result: 1 for a reranker. */
  dimensions: number;
  /** The longest input, with its prompt and special tokens. */
  maxTokens: number;
  /** Token ids must be below this. */
  vocabSize: number;
  /** The ids that every input begins and ends with. */
  specialTokens: { before: number[]; after: number[] };
  /** Whether every vector has length 1. */
  normalizes: boolean;
  /** Texts to put before an input, by name, such as `query`. */
  prompts: ReadonlyMap<string, string>;
  defaultPromptName: string | undefined;
  /** Equal wherever the same input gives the same result. */
  fingerprint: string;
}

/** A text for a model that embeds, or a pair for one that reranks. */
export type EmbedderText = string | { query: string; document: string };

export interface TokenizeOptions {
  /** A key of `facts.prompts`. Without it, the default prompt applies. */
  promptName?: string | undefined;
  /** Whether to cut an input down to `facts.maxTokens`. If not, the caller must refuse one that is longer or `isLowerBound`. */
  truncate: boolean;
  /** Lowers that limit. */
  maxTokens?: number | undefined;
  /** Cuts off a text's start in place of its end. The prompt stays. */
  keepsEnd?: boolean | undefined;
  /** Of a pair's document, only the first so many tokens are read, and count towards `length`. */
  maxDocumentTokens?: number | undefined;
  signal?: AbortSignal | undefined;
}

/** One sequence as the model reads it, special tokens included. */
export interface EmbedderInput {
  ids: ArrayLike<number>;
  /** Which text of a pair each token belongs to. All 0 if absent. */
  typeIds?: ArrayLike<number> | undefined;
  /** How many tokens at the start are left out of pooling. */
  promptTokens?: number | undefined;
}

export interface TokenizedInput extends EmbedderInput {
  /** Never more than `facts.maxTokens`. */
  ids: number[];
  typeIds?: number[] | undefined;
  /** The number of tokens before truncation. */
  length: number;
  /** The text is so long that only its start was tokenized, and it has at least `length` tokens. */
  isLowerBound: boolean;
}

export interface Embedder {
  readonly facts: EmbedderFacts;
  /** Works off the event loop, and does not wait for `run`. */
  tokenize(text: EmbedderText, options: TokenizeOptions): Promise<TokenizedInput>;
  /**
   * Gives each input's vector, or its one score, in order. Works off the event loop, and a result does not depend on
   * the rest of the batch. The embedder itself groups a batch by length and spreads it over its threads, so a batch
   * may be of any size and mix. A batch cannot be cancelled, but those in flight take turns, a few inputs at a time.
   * Keep two calls in flight, so that no thread idles between them.
   */
  run(batch: readonly EmbedderInput[]): Promise<Float32Array[]>;
  close(): Promise<void>;
}
