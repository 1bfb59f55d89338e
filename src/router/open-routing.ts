import type { PeerOptions } from "../mesh/peer.js";
import type { PeerSet } from "../mesh/peer-set.js";
import { DividedIndex } from "./divided/divided-index.js";
import { IndexShares } from "./divided/index-shares.js";
import { parseAliases } from "./model-aliases.js";
import { ModelCatalog } from "./model-catalog.js";
import { RemoteRouter } from "./remote-router.js";
import type { RoutingOptions } from "./routing-policy.js";
import { followSeat } from "./seats.js";
import { type Placer, type PoolRole, WorkerPool } from "./worker-pool.js";

/** The value of `--remote-router` that stands for all the routers of the namespace. */
export const DISCOVER = "discover";

export interface CatalogOptions extends RoutingOptions {
  /** As --model-alias gives them. */
  modelAlias?: string | undefined;
}

/** What a gateway or a router picks workers with. */
export interface Routing {
  catalog: ModelCatalog;
  /** Undefined where the pools pick by themselves. */
  placer?: Placer & { fallbacks: number };
  /** Where other processes follow some of the workers' events, or all. */
  index?: DividedIndex;
  close(): void;
}

/** `link` is for a router that is given by address. */
export function gatewayRouting(
  peers: PeerSet,
  id: string,
  options: CatalogOptions & { remoteRouter?: string | undefined },
  link: PeerOptions,
): Routing {
  const seat = followSeat(peers, id);
  if (options.remoteRouter === undefined) return routingOf(catalogOf(peers, options, { seat }));
  if (options.remoteRouter !== DISCOVER) {
    const placer = new RemoteRouter(options.remoteRouter, link);
    return routingOf(catalogOf(peers, { ...options, router: "least-loaded" }, {}), placer);
  }
  const shares = new IndexShares(peers);
  const follows: PoolRole["follows"] = () => (shares.routers.length > 0 ? "nothing" : "load");
  const catalog = catalogOf(peers, { ...options, router: "kv" }, { seat, follows });
  return dividedRouting(shares, catalog);
}

/** A router that weighs caches takes a share of the workers' events, and asks the other routers about the rest. */
export function routerRouting(peers: PeerSet, id: string, options: CatalogOptions): Routing {
  if (options.router !== "kv") return routingOf(catalogOf(peers, options, {}));
  const shares = new IndexShares(peers, id);
  const catalog = catalogOf(peers, options, { follows: (worker) => (shares.owns(worker.id) ? "cache" : "nothing") });
  return dividedRouting(shares, catalog);
}

function dividedRouting(shares: IndexShares, catalog: ModelCatalog): Routing {
  const index = new DividedIndex(shares, catalog);
  return { ...routingOf(catalog, index), index };
}

function catalogOf(peers: PeerSet, options: CatalogOptions, role: PoolRole): ModelCatalog {
  const aliases = parseAliases(options.modelAlias);
  return new ModelCatalog(peers, (card) => new WorkerPool(card, options, role), undefined, aliases);
}

function routingOf(catalog: ModelCatalog, placer?: RemoteRouter | DividedIndex): Routing {
  const close = (): void => {
    placer?.close();
    catalog.close();
  };
  return { catalog, ...(placer && { placer }), close };
}
