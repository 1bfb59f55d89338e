import fc from "fast-check";
import { expect, test } from "vitest";
import { Roster } from "../../src/common/roster.js";

test("it holds what a Set would, in the same order, and a second removal does nothing", () => {
  fc.assert(
    fc.property(fc.array(fc.option(fc.nat())), (steps) => {
      const [roster, set, removers] = [new Roster<number>(), new Set<number>(), []];
      for (const step of steps) {
        const item = step === null ? removers.length : step % removers.length;
        if (step === null) removers.push(roster.add(item)) && set.add(item);
        else if (removers.length > 0) expect(removers[item]()).toBe(set.delete(item));
        expect([roster.size, roster.items]).toEqual([set.size, [...set]]);
      }
    }),
  );
});
