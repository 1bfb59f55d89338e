import { Role } from "../gen/stator/v1/register_pb.js";
import type { Peer } from "../mesh/peer.js";
import type { PeerSet } from "../mesh/peer-set.js";
import type { ServedModel } from "./ready-banner.js";
import type { Replica } from "./replica.js";

/** How long to wait for the mesh to show a process that has started. */
const DISCOVERY_TIMEOUT_MS = 30_000;

/** Waits until some children are ready, with their ranks on this host. Gives those that are ready. */
export async function untilDiscovered(
  peers: PeerSet,
  isOwn: (pid: number) => boolean,
  expected: readonly Replica[],
  timeoutMs = DISCOVERY_TIMEOUT_MS,
): Promise<Peer[]> {
  const ready = (): Peer[] => [...peers].filter((peer) => peer.ready);
  const own = (): Peer[] => ready().filter(({ instance }) => isOwn(instance.pid));
  // Counted from the plan, since a data-parallel head's record may not list every rank yet.
  const rankCount = expected.flatMap(({ ranks }) => ranks?.localRanks ?? []).length;
  const isWhole = (): boolean => {
    const ids = new Set(own().map(({ id }) => id));
    return ids.size >= expected.length && ready().filter(({ headId }) => headId && ids.has(headId)).length >= rankCount;
  };
  await peers.changes.until(isWhole, { timeoutMs });
  return own();
}

export function servedModels(peers: readonly Peer[]): ServedModel[] {
  const models = new Map<string, ServedModel>();
  const workers = peers.filter(({ instance: { role } }) => role !== Role.PROCESSOR && role !== Role.ENCODER);
  for (const card of workers.flatMap(({ instance }) => instance.card ?? [])) {
    models.set(card.name, { card, workers: (models.get(card.name)?.workers ?? 0) + 1 });
  }
  return [...models.values()].sort((a, b) => a.card.name.localeCompare(b.card.name));
}
