import { expect, test } from "vitest";
import { Mutex } from "../../src/common/mutex.js";

test("jobs run one at a time and in order, past one that fails and one whose signal aborts as it waits", async () => {
  const mutex = new Mutex();
  const [kept, dropped] = [new AbortController(), new AbortController()];
  const events = [];
  const run = (name, { signal }) =>
    mutex.run(signal, async () => {
      events.push(`${name} starts`);
      await new Promise(setImmediate);
      events.push(`${name} ends`);
      if (name === "a") throw new Error("broken");
    });
  const results = Promise.allSettled([run("a", kept), run("b", dropped), run("c", kept)]);
  dropped.abort();
  expect(mutex.waiting).toBe(1);
  expect((await results).map(({ status }) => status)).toEqual(["rejected", "rejected", "fulfilled"]);
  await run("d", kept);
  expect(events).toEqual(["a starts", "a ends", "c starts", "c ends", "d starts", "d ends"]);
});
