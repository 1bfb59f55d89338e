/** The names by which the paged graph and its runner meet. A pass holds several rows, their new tokens end to end. */
export const PagedPort = {
  /** In: int32 [tokens]. */
  tokens: "tokens",
  /** In: int32 [rows + 1], where each row starts in `tokens`, and then their count. */
  starts: "starts",
  /** In: int32 [rows], how many tokens each row holds already. */
  positions: "positions",
  /** In: int32 [rows, pages], each row's pages. On WebGPU a page is a block. */
  slots: "slots",
  /** In: int32, the most new tokens in a row, then bounds on the longest row. It spares each layer a read from the GPU. */
  bounds: "bounds",
  /** In: int32 [wanted], the indices into `tokens` that get logits. Never empty. */
  wanted: "wanted",

  // The rest are WebGPU's.
  /** In: float [media, hidden size], never empty. */
  mediaRows: "media_rows",
  /** In: int32 [tokens]. Each token's own index, or for a replaced one the count of tokens plus its media row. */
  sources: "sources",
  /** In: int32 [fetched], the indices into `wanted` whose logits are read back. Never empty. */
  fetched: "fetched",
  /** Out: float [fetched, sampled vocabulary]. */
  logits: "logits",
  /** Out: float [wanted, 2]. See `greedy-picks.ts`. */
  peaks: "peaks",
} as const;

/** A plane is one layer's keys (even) or values (odd): 16-bit [pages, page size, kv heads, head size]. */
export const planePort = (plane: number): string => `plane.${plane}`;
