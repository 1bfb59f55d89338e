import { pause, withAbortScope } from "../common/abort.js";
import { Notifier } from "../common/notifier.js";
import { PlannerService, type ServiceStatus } from "../gen/stator/v1/planner_pb.js";
import type { Peer } from "./peer.js";
import type { PeerSet } from "./peer-set.js";

const REWATCH_MS = 200;
/** How long the services of a planner that has gone stay declared, for its successor to take them over. */
const SUCCESSION_MS = 60_000;

export interface Declared {
  service: ServiceStatus;
  planner: Peer;
}

/** Follows the services that the planners of a mesh declare. */
export class PlannerLinks {
  readonly changes = new Notifier();
  /** Those of planners that are ready come first. */
  declared: Declared[] = [];
  readonly #lists = new Map<Peer, ServiceStatus[]>();
  readonly #watches = new Map<Peer, AbortController>();
  readonly close: () => void;

  constructor(private readonly peers: PeerSet) {
    const stopListening = peers.changes.listen(() => this.#update());
    this.close = () => {
      stopListening();
      for (const watch of this.#watches.values()) watch.abort();
    };
    this.#update();
  }

  /** Waits for the first list of each planner that is ready. */
  settled(timeoutMs: number): Promise<boolean> {
    return this.changes.until(() => [...this.#watches.keys()].every((peer) => this.#lists.has(peer)), { timeoutMs });
  }

  #update(): void {
    const planners = [...this.peers].filter(({ ready, instance }) => ready && instance.isPlanner);
    for (const [peer, watch] of this.#watches) {
      if (planners.includes(peer)) continue;
      watch.abort();
      this.#watches.delete(peer);
      setTimeout(() => this.#watches.has(peer) || this.#record(peer, undefined), SUCCESSION_MS).unref();
    }
    for (const peer of planners.filter((each) => !this.#watches.has(each))) {
      this.#watches.set(peer, new AbortController());
      void this.#follow(peer, this.#watches.get(peer)!.signal);
    }
  }

  async #follow(peer: Peer, stop: AbortSignal): Promise<void> {
    for (; !stop.aborted; await pause(REWATCH_MS, stop)) {
      await withAbortScope(stop, async ({ signal }) => {
        for await (const { services } of peer.channel.client(PlannerService).watchServices({}, { signal }))
          this.#record(peer, services);
      }).catch((error) => this.#lists.has(peer) || stop.aborted || peer.warn(`cannot follow ${peer.name}`, error));
    }
  }

  #record(peer: Peer, services: ServiceStatus[] | undefined): void {
    if (services) this.#lists.set(peer, services);
    else this.#lists.delete(peer);
    const all = [...this.#lists].flatMap(([planner, list]) => list.map((service) => ({ service, planner })));
    const live = all.filter(({ planner }) => this.#watches.has(planner));
    const orphans = all.filter(({ service }) => !live.some((other) => other.service.name === service.name));
    this.declared = [...live, ...orphans];
    this.changes.notify();
  }
}
