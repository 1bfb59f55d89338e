import { Notifier } from "../common/notifier.js";
import { pace } from "../common/pace.js";
import type { Registry } from "../discovery/registry.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";
import { Peer, type PeerOptions } from "./peer.js";

/** Each attempt to reach a lost peer costs a few milliseconds, so all of them together get one in this long. */
const REDIAL_MS_PER_LOST_PEER = 20;
/** In microseconds. */
const NOTICE_WORK_PER_PEER = 4;

/** A live link to every instance of a namespace, and to every rank of those that are data-parallel. */
export class PeerSet implements Iterable<Peer> {
  /** Fires when a peer comes, goes, or changes its record or state. */
  readonly changes = new Notifier();
  /** Whether the registry has answered yet. */
  synced = false;
  /** How many times a peer has stopped being ready. */
  departures = 0;
  #peers = new Map<string, Peer>();
  #retiring: Peer[] = [];
  #isNoticeDue = false;
  #instances: readonly Instance[] = [];
  #shouldWatch: (instance: Instance) => boolean = () => true;
  readonly #stopWatching: () => void;

  constructor(
    readonly registry: Registry,
    namespace: string,
    private readonly options: PeerOptions,
  ) {
    this.#stopWatching = registry.watch(namespace, (instances) => this.#update(instances));
  }

  [Symbol.iterator](): Iterator<Peer> {
    return this.#peers.values();
  }

  /** Instances that have left the registry but still answer this process's requests. */
  get retiring(): Peer[] {
    return this.#retiring.filter((peer) => peer.openRequests > 0);
  }

  /** Waits for the registry's first answer and a first attempt at each instance. */
  settled(timeoutMs: number): Promise<boolean> {
    return this.changes.until(() => this.synced && [...this].every(({ state }) => state !== "connecting"), {
      timeoutMs,
    });
  }

  /** From now on it keeps connections only to these. Call it again when the choice has changed. */
  watchOnly(shouldWatch: (instance: Instance) => boolean): void {
    this.#shouldWatch = shouldWatch;
    if (this.#peers.size > 0) this.#update(this.#instances);
  }

  close(): void {
    this.#stopWatching();
    for (const peer of [...this, ...this.#retiring]) peer.close();
    this.#peers.clear();
    this.changes.notify();
  }

  #link(instance: Instance, isWatched: boolean): Peer {
    let wasReady = false;
    const redialMs = (): number =>
      REDIAL_MS_PER_LOST_PEER * [...this].filter(({ state }) => state === "unreachable").length;
    const onStateChange = (): void => {
      if (wasReady && !peer.ready) this.departures++;
      wasReady = peer.ready;
      this.#notifyPaced();
    };
    const peer = new Peer(instance, { ...this.options, redialMs }, onStateChange, isWatched);
    return peer;
  }

  /** Listeners walk the whole mesh, so when hundreds of peers change at once, most share one notice. */
  #notifyPaced(): void {
    if (this.#isNoticeDue) return;
    const turn = pace(NOTICE_WORK_PER_PEER * this.#peers.size);
    this.#isNoticeDue = turn !== undefined;
    if (!turn) this.changes.notify();
    void turn?.then(() => {
      this.#isNoticeDue = false;
      this.changes.notify();
    });
  }

  #update(instances: readonly Instance[]): void {
    const earlier = this.#peers;
    this.#instances = instances;
    this.#peers = new Map();
    for (const { instance, headId } of withRanks(instances)) {
      let peer = earlier.get(instance.id);
      // Only a connection can tell whether one whose record has lapsed is still there.
      const isWatched = instance.unconfirmed || this.#shouldWatch(instance);
      const isSame = peer?.instance.address === instance.address && peer.instance.endpoint === instance.endpoint;
      if (isSame && peer?.isWatched === isWatched) earlier.delete(instance.id);
      else peer = this.#link(instance, isWatched);
      peer.instance = instance;
      peer.headId = headId;
      this.#peers.set(instance.id, peer);
    }
    for (const peer of earlier.values()) {
      if (peer.ready) this.departures++;
      peer.retire();
    }
    this.#retiring = [...this.retiring, ...earlier.values()];
    this.synced = true;
    this.changes.notify();
  }
}

function withRanks(instances: readonly Instance[]): Iterable<{ instance: Instance; headId?: string }> {
  const byId = new Map<string, { instance: Instance; headId?: string }>();
  for (const head of instances) {
    byId.set(head.id, { instance: head });
    for (const { rank, instanceId: id, address, kvTransferAddress, pid } of head.dataParallel?.ranks ?? []) {
      // A rank that outlived its head is in the old head's lapsed record as well as in the new one's.
      if (head.unconfirmed && byId.has(id)) continue;
      const dataParallel = { ...head.dataParallel!, ranks: [], rank };
      byId.set(id, { instance: { ...head, id, address, kvTransferAddress, pid, dataParallel }, headId: head.id });
    }
  }
  return byId.values();
}
