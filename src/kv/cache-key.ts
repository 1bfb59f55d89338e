/**
 * What must be equal, beside their content, for two prompts to share KV. Pass it whole, so that a new part reaches
 * every path. Media are content: each affects only the blocks from its own on, so they travel with the tokens.
 */
export interface CacheKey {
  /** Keeps tenants apart. Empty for none. */
  readonly salt: string;
  /** The digest of the adapter that computes the keys and values. Absent for the base model. */
  readonly adapter?: string | undefined;
}

/** The fields that carry a key in `Start`, `PrefillJob` and `PrefillRequest`. */
export interface CacheKeyFields {
  cacheSalt: string;
  adapterDigest: string;
}

/** The key of a request that sets none of the fields. */
export const DEFAULT_CACHE_KEY: CacheKey = { salt: "" };

export function cacheKeyFromWire({ cacheSalt, adapterDigest }: CacheKeyFields): CacheKey {
  return adapterDigest ? { salt: cacheSalt, adapter: adapterDigest } : { salt: cacheSalt };
}

export function cacheKeyToWire({ salt, adapter = "" }: CacheKey): CacheKeyFields {
  return { cacheSalt: salt, adapterDigest: adapter };
}

/** A model's fingerprint with an adapter in it. Whoever knows nothing of adapters finds that it matches no model. */
export function adaptedFingerprint(fingerprint: string, adapter: string | undefined): string {
  return adapter ? `${fingerprint}+${adapter}` : fingerprint;
}
