import type { Peer } from "../../mesh/peer.js";
import type { PeerSet } from "../../mesh/peer-set.js";
import type { ServedModel } from "../ready-banner.js";
import type { Supervisor } from "../supervisor.js";

/** How long the banner waits for the mesh to show every process that has started. */
const DISCOVERY_TIMEOUT_MS = 30_000;

/** Waits until `count` of the supervisor's children are ready, with all their ranks. Gives those that are ready. */
export async function untilDiscovered(peers: PeerSet, supervisor: Supervisor, count: number): Promise<Peer[]> {
  const own = (): Peer[] => [...peers].filter(({ ready, instance }) => ready && supervisor.hasChild(instance.pid));
  const isWhole = ({ id, instance }: Peer): boolean =>
    [...peers].filter((peer) => peer.ready && peer.headId === id).length >= (instance.dataParallel?.ranks.length ?? 0);
  await peers.changes.until(() => own().filter(isWhole).length >= count, { timeoutMs: DISCOVERY_TIMEOUT_MS });
  return own();
}

export function servedModels(peers: readonly Peer[]): ServedModel[] {
  const models = new Map<string, ServedModel>();
  for (const card of peers.flatMap(({ instance }) => instance.card ?? [])) {
    models.set(card.name, { card, workers: (models.get(card.name)?.workers ?? 0) + 1 });
  }
  return [...models.values()].sort((a, b) => a.card.name.localeCompare(b.card.name));
}
