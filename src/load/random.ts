import { createHash } from "node:crypto";

/** Numbers from 0 up to but not including 1. */
export type Random = () => number;

/** The same key gives the same numbers, so any part of a workload can be made without the parts before it. */
export function randomFrom(...key: readonly (string | number)[]): Random {
  const digest = createHash("sha256").update(key.join("/")).digest();
  // The generator is sfc32, whose 128 bits of state keep millions of keys from overlapping.
  const state = Int32Array.from([0, 4, 8, 12], (offset) => digest.readInt32LE(offset));
  return () => {
    const result = (state[0]! + state[1]! + state[3]!++) >>> 0;
    state[0] = state[1]! ^ (state[1]! >>> 9);
    state[1] = state[2]! + (state[2]! << 3);
    state[2] = ((state[2]! << 21) | (state[2]! >>> 11)) + result;
    return result / 2 ** 32;
  };
}

export function shuffled<T>(items: readonly T[], random: Random): T[] {
  const result = [...items];
  for (let last = result.length - 1; last > 0; last--) {
    const other = Math.floor(random() * (last + 1));
    [result[last], result[other]] = [result[other]!, result[last]!];
  }
  return result;
}

/** The gap between two events of a Poisson process. */
export function exponential(mean: number, random: Random): number {
  return -mean * Math.log(1 - random());
}
