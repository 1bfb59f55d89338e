import type { Peer } from "../mesh/peer.js";
import { generates } from "../request/model-kinds.js";
import type { CacheView } from "./cache-view.js";
import { followCache, followLoad } from "./follow-worker.js";
import type { Following, Target } from "./target.js";

/** The blocks of workers that have gone are removed together, in one pass over the index, this long after the first. */
const SWEEP_DELAY_MS = 200;
/** So that all of a pool's workers together send a process at most 500 reports of load a second. */
const LOAD_GAP_MS_PER_WORKER = 2;
/** The watchdog takes these reports for signs of life. */
const MAX_LOAD_GAP_MS = 4096;

export interface Watched {
  peer: Peer;
  target: Target;
  stop: AbortController;
}

/** Keeps a target in a view for each worker of a pool, and a subscription to as much as this process follows of it. */
export class WorkerWatch {
  readonly byPeer = new Map<Peer, Watched>();
  readonly byId = new Map<string, Watched>();
  /** Those whose caches are followed. */
  indexed: readonly Watched[] = [];

  constructor(
    private readonly view: CacheView,
    private readonly follows: (worker: Peer) => Following,
  ) {}

  update(members: readonly Peer[]): void {
    const staying = new Set(members);
    for (const watched of this.byPeer.values()) {
      const { peer, target } = watched;
      if (!staying.has(peer) || peer.instance.card!.blockSize !== target.blockSize) this.#drop(watched);
    }
    const handedOver: Target[] = [];
    for (const peer of members) {
      const watched = this.byPeer.get(peer) ?? this.#add(peer);
      const following = generates(peer.instance.card!) ? this.follows(peer) : "nothing";
      if (following === watched.target.following) continue;
      if (watched.target.following === "cache") handedOver.push(watched.target);
      this.#subscribe(watched, following);
    }
    this.view.forget(handedOver);
    this.indexed = [...this.byPeer.values()].filter(({ target }) => target.following === "cache");
  }

  #add(peer: Peer): Watched {
    const watched = { peer, target: this.view.addTarget(peer.instance.card!.blockSize), stop: new AbortController() };
    watched.target.following = "nothing";
    this.byPeer.set(peer, watched);
    this.byId.set(peer.id, watched);
    return watched;
  }

  #subscribe(watched: Watched, following: Following): void {
    const { peer, target } = watched;
    watched.stop.abort();
    watched.stop = new AbortController();
    target.following = following;
    if (following === "cache") void followCache(peer, this.view, target, watched.stop.signal);
    if (following === "load") void followLoad(peer, target, this.#loadGapMs, watched.stop.signal);
  }

  /** In powers of two, since each change costs a new subscription. */
  readonly #loadGapMs = (): number =>
    Math.min(2 ** Math.ceil(Math.log2(LOAD_GAP_MS_PER_WORKER * this.byPeer.size)), MAX_LOAD_GAP_MS);

  #drop({ peer, target, stop }: Watched): void {
    stop.abort();
    if (!this.view.needsSweep) setTimeout(() => this.view.sweep(), SWEEP_DELAY_MS).unref();
    this.view.removeTarget(target);
    this.byPeer.delete(peer);
    this.byId.delete(peer.id);
  }
}
