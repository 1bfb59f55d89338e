import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { pace } from "../../src/common/pace.js";

test("long jobs get a turn of the event loop each, in order, and a short one waits for none", async () => {
  let turn = 0;
  const turns = [];
  for (const job of [0, 1, 2]) {
    void pace(1_000_000).then(() => {
      turns[job] = turn;
    });
  }
  expect(pace(10)).toBeUndefined();
  for (; turns.length < 3; turn++) await nextTurn();
  expect(turns.map((at) => at - turns[0])).toEqual([0, 1, 2]);
});
