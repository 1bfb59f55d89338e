import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { pace } from "../../src/common/pace.js";

test("long jobs get a turn of the event loop each, in order, and a short one waits for none", async () => {
  const events = [];
  const long = [1, 2, 3].map(async (job) => {
    await pace(1_000_000);
    events.push(job);
    setImmediate(() => events.push("turn"));
  });
  expect(pace(10)).toBeUndefined();
  await Promise.all(long);
  await nextTurn();
  expect(events).toEqual([1, "turn", 2, "turn", 3, "turn"]);
});
