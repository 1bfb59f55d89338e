/** The graph's inputs and its output. All rows of a run have one length, so nothing is padded and nothing is masked. */
export const Port = {
  /** int32, `[rows, length]`. */
  tokens: "tokens",
  tokenTypes: "token_types",
  /** int64, `[1]`: the first token that pooling reads. */
  poolFrom: "pool_from",
  /** float32, `[rows, dimensions]`. */
  results: "results",
} as const;
