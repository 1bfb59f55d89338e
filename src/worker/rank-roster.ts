import { Code, invalid, StatorError } from "../common/stator-error.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";
import type { Peer } from "../mesh/peer.js";

/** Throws unless `joining` can be one of the `size` ranks of a worker that has the `present` ones. */
export function checkRank(joining: Instance, size: number, present: readonly Peer[]): void {
  const { id, dataParallel, failure } = joining;
  if (dataParallel?.rank === undefined) {
    throw invalid("instance.data_parallel.rank", "is required at a data-parallel address", undefined);
  }
  const { rank } = dataParallel;
  if (dataParallel.size !== size)
    throw invalid("--data-parallel-size", `must be the head's ${size}`, dataParallel.size);
  if (rank >= size) throw invalid("the rank", `must be below ${size}`, rank);
  if (failure) return;

  const others = present.filter((peer) => peer.id !== id && !peer.instance.failure);
  // A rank that has crashed keeps its record for a moment, and its successor must not be turned away for that.
  const holder = others.find((peer) => peer.rank === rank && (peer.ready || peer.state === "connecting"));
  if (holder) throw new StatorError(Code.AlreadyExists, `rank ${rank} is taken by ${holder.id}`);
  if (!others[0]) return;
  const [theirs, ours] = [traitsOf(joining), traitsOf(others[0].instance)];
  for (const [name, value] of Object.entries(ours)) {
    if (theirs[name] !== value)
      throw invalid(`the ${name} of rank ${rank}`, `must be the others' ${value}`, theirs[name]);
  }
}

/** The ranks share one record, so they must agree on what it says. */
function traitsOf({ card, role }: Instance): Record<string, unknown> {
  return {
    "model name": card?.name,
    fingerprint: card?.fingerprint,
    tokenizer: card?.tokenizer?.source.value,
    "block size": card?.blockSize,
    role,
  };
}
