import fc from "fast-check";
import { expect, test } from "vitest";
import { PrefixIndex } from "../../src/router/prefix-index.js";
import { range } from "../support/sim-scheduler.js";

const HOLDERS = [0, 1, 2, 31, 32, 63, 200];
const sorted = (hashes: Iterable<bigint>) => [...BigUint64Array.from(hashes).sort()];

test("it holds and matches what plain sets would, through growth, deletion and shrinking", () => {
  const holder = fc.constantFrom(...HOLDERS);
  // Runs from a few starting points overlap often; half of them differ only in their high bits.
  const hashes = fc
    .tuple(fc.constantFrom(0, 0, 3, 20, 90), fc.nat(120), fc.boolean())
    .map(([first, length, high]) => BigUint64Array.from(range(length, first), (id) => BigInt(id) << (high ? 56n : 0n)));
  const step = fc.record({ action: fc.constantFrom("add", "add", "remove", "clear"), holder, hashes, query: hashes });
  fc.assert(
    fc.property(fc.array(step, { maxLength: 40, size: "max" }), (steps) => {
      const index = new PrefixIndex();
      const sets = new Map(HOLDERS.map((id) => [id, new Set<bigint>()]));
      for (const { action, holder, hashes, query } of steps) {
        index[action](action === "clear" ? [holder] : holder, hashes);
        if (action === "clear") sets.get(holder).clear();
        else for (const hash of hashes) sets.get(holder)[action === "add" ? "add" : "delete"](hash);

        const expected = HOLDERS.map((id) => [...query, -1n].findIndex((hash) => !sets.get(id).has(hash)));
        for (const method of ["match", "extend"]) {
          const lengths = new Int32Array(201);
          expect(index[method](query, lengths)).toBe(Math.max(...expected));
          expect(HOLDERS.map((id) => lengths[id])).toEqual(expected);
        }
      }
      for (const [id, set] of sets) expect(sorted(index.blocksOf(id))).toEqual(sorted(set));
      expect(index.size).toBe(new Set([...sets.values()].flatMap((set) => [...set])).size);
    }),
    { numRuns: 150 },
  );
});

test("after long churn it is no larger than its contents need, and shrinks back with them", () => {
  const index = new PrefixIndex();
  const empty = index.bytes;
  const batch = (number: number) => BigUint64Array.from(range(100, number * 100), BigInt);
  const churn = (number: number) => {
    for (const holder of [0, 1]) {
      index.add(holder, batch(number));
      if (number >= 50) index.remove(holder, batch(number - 50));
    }
  };
  range(100).forEach(churn);
  const settled = index.bytes;
  range(3000, 100).forEach(churn);
  expect([index.size, index.bytes]).toEqual([5000, settled]);
  for (const number of range(50, 3050)) index.remove(0, batch(number));
  index.clear([1]);
  expect([index.size, index.bytes]).toEqual([0, empty]);
});
