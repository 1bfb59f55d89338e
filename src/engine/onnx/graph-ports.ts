/** The names by which the converter's graph and the session that runs it meet. */
export const Port = {
  /** In: int32 [rows, new tokens]. */
  tokens: "tokens",
  /** In: int32 like `tokens`, each token's position in its sequence. Only in the packed graph. */
  positions: "positions",
  /** In: int32 [rows], the position of each row's last new token. */
  lastPositions: "last_positions",
  /** In: int32 scalar, the longest row's length with its new tokens. */
  longest: "longest",
  /** In: int32 [wanted], the indices into the flattened `tokens` that get logits. May be empty. */
  wanted: "wanted",
  /** In: int64 [media, 2], the places in `tokens` whose embeddings are replaced. Empty for text. */
  mediaPlaces: "media_places",
  /** In: float [media, hidden size], what replaces them. */
  mediaRows: "media_rows",
  /** Out: float [wanted, vocabulary]. */
  logits: "logits",
  /** Out, and never fetched. It is part of version 3 of converted models, which the first release needs it in. */
  tripwire: "tripwire",
} as const;

/** A plane is one layer's keys (even) or values (odd): float [rows, kv heads, capacity, head size]. */
export const pastPort = (plane: number): string => `past.${plane}`;
export const presentPort = (plane: number): string => `present.${plane}`;
