import type { Start } from "../gen/stator/v1/generate_pb.js";
import { adaptedFingerprint, type CacheKey } from "../kv/cache-key.js";
import type { Peer } from "../mesh/peer.js";
import { canServe, digestOf, type Requirements } from "../router/requirements.js";
import type { WorkerPool } from "../router/worker-pool.js";

/** What one attempt runs: a pool's model, or one version of an adapter of it. */
export interface Variant {
  /** The served name. */
  model: string;
  /** That which a worker must have, and which a client quotes to continue the answer. */
  fingerprint: string;
  cacheKey: CacheKey;
}

/**
 * While an adapter is being replaced, workers have different ones under its name. Each gets its share of the requests
 * that are free to choose, unless the request has its turn at `preferred`. A client's own digest counts for nothing.
 */
export function variantIn(
  pool: WorkerPool,
  { cacheSalt: salt }: Start,
  needs: Requirements,
  preferred?: Peer,
): Variant {
  const model = needs.model!;
  if (model === pool.card.name) return { model, fingerprint: pool.fingerprint, cacheKey: { salt } };
  const choose = (): string => {
    const able = preferred && canServe(preferred, needs) ? [preferred] : pool.candidates(needs);
    const card = able[Math.floor(Math.random() * able.length)]?.instance.card ?? pool.card;
    return adaptedFingerprint(pool.fingerprint, digestOf(card, model));
  };
  const fingerprint = needs.fingerprint || choose();
  return { model, fingerprint, cacheKey: { salt, adapter: fingerprint.slice(pool.fingerprint.length + 1) } };
}
