/** A run of a prompt's placeholder tokens, and the embeddings that take their place. */
export interface MediaSpan {
  /** The index of its first token. */
  offset: number;
  /** How many tokens it covers. */
  length: number;
  /** Stands for the embeddings in the hashes of the blocks that it touches. */
  hash: bigint;
  /** A row of the model's hidden size for each token. */
  embeddings: Float32Array;
}
