/**
 * What must be equal, beside their content, for two prompts to share KV. Pass it whole, so that a new part reaches
 * every path. Media are content: each affects only the blocks from its own on, so they travel with the tokens.
 */
export interface CacheKey {
  /** Keeps tenants apart. Empty for none. */
  readonly salt: string;
}

/** The fields that carry a key in `Start`, `PrefillJob` and `PrefillRequest`. */
export interface CacheKeyFields {
  cacheSalt: string;
}

/** The key of a request that sets none of the fields. */
export const DEFAULT_CACHE_KEY: CacheKey = { salt: "" };

export function cacheKeyFromWire({ cacheSalt }: CacheKeyFields): CacheKey {
  return { salt: cacheSalt };
}

export function cacheKeyToWire({ salt }: CacheKey): CacheKeyFields {
  return { cacheSalt: salt };
}
