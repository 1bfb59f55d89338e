import type { Role } from "../gen/stator/v1/register_pb.js";
import type { PeerSet } from "../mesh/peer-set.js";

/** Seats move on this often, so that a gateway with more traffic than the rest still uses every worker's cache. */
const ROTATION_MS = 1000;

/** A gateway's place among those that pick from the same workers. See the scorer `contention`. */
export interface Seat {
  index: number;
  count: number;
}

export const ONLY_SEAT: Seat = { index: 0, count: 1 };

/** `position` is the gateway's among `count`, and `timeMs` is from a clock on which they roughly agree. */
export function seatAt(position: number, count: number, timeMs: number): Seat {
  return { index: (position + Math.floor(timeMs / ROTATION_MS)) % count, count };
}

/** Gives the seat of `ownId` among the ready instances of its role. */
export function followSeat(peers: PeerSet, ownId: string, role: Role): () => Seat {
  let ids: string[] | undefined;
  peers.changes.listen(() => {
    ids = undefined;
  });
  return () => {
    ids ??= [...peers]
      .filter(({ ready, instance, id }) => ready && instance.role === role && id !== ownId)
      .map(({ id }) => id);
    return seatAt(ids.filter((id) => id < ownId).length, ids.length + 1, Date.now());
  };
}
