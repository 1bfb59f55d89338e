import { LRUCache } from "lru-cache";
import { xxh3 } from "../../common/xxhash.js";
import type { Peer } from "../../mesh/peer.js";
import type { PeerSet } from "../../mesh/peer-set.js";

const MAX_REMEMBERED_WORKERS = 20_000;
/** Workers that have not answered by then are left out of a router's first picks. */
const CONNECT_WAIT_MS = 250;

/**
 * Which router follows which worker's events. Every process works it out alike from discovery, by rendezvous hashing,
 * so a router that comes or goes moves only its own share. Make it before the catalog, so that it hears of changes first.
 */
export class IndexShares {
  /** The other routers that have a share. */
  routers: readonly Peer[] = [];
  #ids: string[] = [];
  #isOwn = new LRUCache<string, boolean>({ max: MAX_REMEMBERED_WORKERS });
  #watchesAll = false;
  #isSynced = false;
  readonly close: () => void;

  /** `ownId` is given by a process that has a share itself. */
  constructor(
    private readonly peers: PeerSet,
    private readonly ownId?: string,
  ) {
    this.close = peers.changes.listen(() => this.#update());
    this.#update();
  }

  owns(workerId: string): boolean {
    if (this.ownId === undefined) return false;
    if (!this.#isOwn.has(workerId)) this.#isOwn.set(workerId, ownerOf(workerId, this.#ids) === this.ownId);
    return this.#isOwn.get(workerId)!;
  }

  /** For a router that picks workers itself, and so must know at once when any of them is lost. */
  async watchAll(): Promise<void> {
    if (!this.ownId) return;
    this.#watchesAll = true;
    this.#chooseConnections();
    await this.peers.settled(CONNECT_WAIT_MS);
  }

  /** Connections to every worker would cost each router as much as its share of the events. */
  #chooseConnections(): void {
    if (!this.ownId) return;
    // The registry's first answer brings the other routers too, and the shares are known only after it.
    this.peers.watchOnly(({ id, card }) => this.#watchesAll || !card || (this.#isSynced && this.owns(id)));
  }

  #update(): void {
    // Counting those not reached yet spares a router that has just started a snapshot of every worker.
    const hasShare = ({ id, instance, ready, state }: Peer): boolean =>
      instance.servesIndex && id !== this.ownId && (ready || state === "connecting");
    this.routers = [...this.peers].filter(hasShare);
    const ids = [...this.routers.map(({ id }) => id), ...(this.ownId ? [this.ownId] : [])].sort();
    if (ids.join() === this.#ids.join() && this.#isSynced === this.peers.synced) return;
    this.#isSynced = this.peers.synced;
    this.#ids = ids;
    this.#isOwn.clear();
    this.#chooseConnections();
  }
}

export function ownerOf(workerId: string, routerIds: readonly string[]): string | undefined {
  let best = { id: routerIds[0], weight: -1n };
  for (const id of routerIds.length > 1 ? routerIds : []) {
    const weight = xxh3(`${id} ${workerId}`, 0n);
    if (weight > best.weight) best = { id, weight };
  }
  return best.id;
}
