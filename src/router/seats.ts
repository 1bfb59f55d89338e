import type { Role } from "../gen/stator/v1/register_pb.js";
import type { PeerSet } from "../mesh/peer-set.js";

/** Workers are dealt anew this often, so that each gets its share however uneven the gateways' traffic is. */
const ROTATION_MS = 1000;

/** A gateway's place among those that pick from the same workers. See the scorer `contention`. */
export interface Seat {
  index: number;
  count: number;
  /** Counts the deals. */
  round: number;
}

export const ONLY_SEAT: Seat = { index: 0, count: 1, round: 0 };

/** `timeMs` is from a clock on which the gateways roughly agree. */
export function seatAt(index: number, count: number, timeMs: number): Seat {
  return { index, count, round: Math.floor(timeMs / ROTATION_MS) };
}

/** Whether the worker at `position`, of `workers`, is this seat's in this round. */
export function isDealtTo({ index, count, round }: Seat, position: number, workers: number): boolean {
  return ((position + round) % workers) % count === index;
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
