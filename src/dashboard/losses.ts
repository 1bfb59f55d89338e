import { roleName } from "../mesh/mesh-status.js";
import type { Peer } from "../mesh/peer.js";
import type { PeerSet } from "../mesh/peer-set.js";
import type { PlannerLinks } from "../mesh/planner-links.js";
import type { LossView } from "./dashboard-state.js";

const MAX_LOSSES = 1000;
const MEMORY_MS = 10 * 60_000;

type Loss = Omit<LossView, "restarting">;
type Place = Pick<Loss, "role" | "model">;

const placeOf = ({ instance }: Peer): Place => ({ role: roleName(instance.role), model: instance.card?.name ?? "" });
const isAlike = (a: Place, b: Place): boolean => a.role === b.role && a.model === b.model;
/** A rank is not counted, since its worker says how many of those are up. */
const isUp = ({ state, headId, instance }: Peer): boolean => state === "ready" && !headId && !instance.failure;

/**
 * The instances that stopped answering without a drain. The registry drops their records, so that a mesh that has lost
 * a worker would look like one that never had it. Each is kept until it is back or replaced, or for ten minutes.
 */
export class Losses {
  /** By id, oldest first. */
  readonly #lost = new Map<string, Loss>();
  readonly #seen = new WeakSet<Peer>();
  #up = new Set<Peer>();

  constructor(
    private readonly peers: PeerSet,
    private readonly planners: PlannerLinks,
  ) {
    this.update();
  }

  get list(): LossView[] {
    for (const { id, at } of this.#lost.values()) if (Date.now() - at > MEMORY_MS) this.#lost.delete(id);
    const up = [...this.#up].map(placeOf);
    const services = this.planners.declared
      .filter(({ planner }) => planner.ready)
      .map(({ service }) => ({ ...service, role: roleName(service.role) }));
    return [...this.#lost.values()].flatMap((loss) => {
      const own = services.filter(({ role, model }) => role === loss.role && (model === loss.model || model === ""));
      const wanted = own.reduce((sum, { replicas }) => sum + replicas, 0);
      const isShort = up.filter((place) => isAlike(place, loss)).length < wanted;
      if (own.length > 0 && wanted === 0) return [];
      return [{ ...loss, restarting: isShort && own.some(({ failure }) => !failure) }];
    });
  }

  /** Call it whenever the peers change. */
  update(): void {
    const listed = [...this.peers];
    for (const peer of listed) {
      if (peer.state !== "unreachable" || !this.#up.has(peer)) continue;
      this.#lost.set(peer.id, { id: peer.id, ...placeOf(peer), at: Date.now() });
      if (this.#lost.size > MAX_LOSSES) this.#lost.delete(this.#lost.keys().next().value!);
    }
    this.#up = new Set(listed.filter(isUp));
    for (const peer of this.#up) {
      const isBack = this.#lost.delete(peer.id);
      if (!isBack && !this.#seen.has(peer)) this.#replaceWith(peer);
      this.#seen.add(peer);
    }
  }

  #replaceWith(peer: Peer): void {
    const place = placeOf(peer);
    const predecessor = [...this.#lost.values()].find((loss) => isAlike(loss, place));
    if (predecessor) this.#lost.delete(predecessor.id);
  }
}
