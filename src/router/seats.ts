import { Role } from "../gen/stator/v1/register_pb.js";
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

/** Gives the seat of the gateway `ownId` among those that are ready. */
export function followSeat(peers: PeerSet, ownId: string): () => Seat {
  let place: Omit<Seat, "round"> | undefined;
  peers.changes.listen(() => {
    place = undefined;
  });
  return () => {
    place ??= placeAmong(peers, ownId);
    return seatAt(place.index, place.count, Date.now());
  };
}

function placeAmong(peers: PeerSet, ownId: string): Omit<Seat, "round"> {
  const others = [...peers].filter(
    ({ ready, instance, id }) => ready && instance.role === Role.GATEWAY && id !== ownId,
  );
  return { index: others.filter(({ id }) => id < ownId).length, count: others.length + 1 };
}
